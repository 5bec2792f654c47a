// Copies and epilogues between any two layouts. Each thread writes one aligned 16-byte vector of
// out, wherever out's lines start, and gathers its inputs in the widest way that they allow.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/elementwise.hpp"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Where one line starts in each operand.
struct Line {
  Each<std::int64_t> offsets;
  bool has_source;

  __device__ __forceinline__ void move(const ElementwiseDim& dim, std::int64_t index) {
    offsets.a += index * dim.strides.a;
    offsets.bias += index * dim.strides.bias;
    offsets.residual += index * dim.strides.residual;
    offsets.out += index * dim.strides.out;
    has_source = has_source && index < dim.source_size;
  }
};

__device__ __forceinline__ Line line_at(const Elementwise& work, std::int64_t position) {
  Line line{{}, work.formula.data.a != nullptr};
#pragma unroll 1
  for (int dim = 0; dim < work.outer_rank; ++dim) {
    line.move(work.outer[dim], work.outer[dim].size.take(position));
  }
  return line;
}

/// How many elements into a vector the line of out starts.
template <class Out>
__device__ __forceinline__ int skew_of(const Elementwise& work, const Line& line) {
  const Out* const start = static_cast<const Out*>(work.formula.data.out) + line.offsets.out;
  return work.is_ragged
             ? static_cast<int>(reinterpret_cast<std::uintptr_t>(start) % 16 / sizeof(Out))
             : 0;
}

template <bool Computes, class Source, class Out, int Count>
__device__ __forceinline__ void finish(const Elementwise& work, const Line& line,
                                       std::int64_t first, const Chunk<Source, Count>& source) {
  const Formula& formula = work.formula;
  const std::int64_t size = work.inner.size.value;
  Chunk<Out, Count> result;
  if constexpr (Computes) {
    Wide<Out> values[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = widened(source.values[i], formula.conjugate.a);
    const auto load = [&](auto pick) {
      return Fetch<Out, Count>{static_cast<const Out*>(pick(formula.data)) + pick(line.offsets),
                               pick(work.inner.strides), first, size, pick(work.spans)}
          .get();
    };
    apply_formula<sizeof(Out) == 2>(formula, values, load);
    if constexpr (is_real<Out> && std::is_same_v<Source, Out>) {
      if (work.blends) {
        const auto alpha = value_of<Wide<Out>>(work.blend_alpha);
        const auto beta = value_of<Wide<Out>>(work.blend_beta);
#pragma unroll
        for (Wide<Out>& value : values) value *= alpha;
        if (beta != 0) {
          const Chunk<Out, Count> before = load([](const auto& each) { return each.out; });
#pragma unroll
          for (int i = 0; i < Count; ++i) values[i] += beta * widened(before.values[i], false);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) result.values[i] = static_cast<Out>(values[i]);
  } else {
    result = formula.data.a != nullptr ? source : as_chunk<Out>(formula.pattern);
  }
  store_chunk(result, static_cast<Out*>(formula.data.out) + line.offsets.out,
              work.inner.strides.out, first, size);
}

template <bool Computes, class Source, class Out>
__global__ void __launch_bounds__(block_threads)
    by_lines(const __grid_constant__ Elementwise work, const Divisor chunks_per_line,
             const std::int64_t chunks) {
  constexpr int count = per_vector<Out>;
  const Turn turn{work.is_independent};
  for (std::int64_t chunk = first_of_grid(); chunk < chunks; chunk += grid_threads()) {
    std::int64_t position = chunk;
    const std::int64_t along = chunks_per_line.take(position);
    const Line line = line_at(work, position);
    const std::int64_t first = (along * count) - skew_of<Out>(work, line);
    const Fetch<Source, count> source{
        static_cast<const Source*>(work.formula.data.a) + line.offsets.a, work.inner.strides.a,
        first, line.has_source ? work.inner.source_size : 0, work.spans.a};
    finish<Computes, Source, Out>(work, line, first, source.get());
  }
}

constexpr int tile_side = 64;

/// How blocks cover the two transposed dimensions. The one with fewer tiles goes faster, so that
/// the blocks in flight have neighbours in memory both where they read and where they write.
struct TileGrid {
  Divisor fast;
  Divisor slow;
  bool inner_is_fast;
  std::int64_t tiles;
};

/// Starts `Count` loads, and only then passes each to `use`.
template <int Count, class Start, class Use>
__device__ __forceinline__ void overlapped(const Start& start, const Use& use) {
  if constexpr (Count > 0) {
    const auto fetch = start(Count - 1);
    overlapped<Count - 1>(start, use);
    use(Count - 1, fetch);
  }
}

template <bool Computes, class Source, class Out>
__global__ void __launch_bounds__(block_threads)
    transposing(const __grid_constant__ Elementwise work, const TileGrid grid) {
  constexpr int count = per_vector<Out>;
  constexpr int source_count = per_vector<Source>;
  constexpr int reads_per_row = tile_side / source_count;
  constexpr int writes_per_line = tile_side / count;
  constexpr int reads = tile_side * reads_per_row / block_threads;
  // An odd number of words a row keeps columns off one bank.
  constexpr int row_words = (tile_side * sizeof(Source) / 4) + 1;
  __shared__ std::uint32_t tile[tile_side][row_words];
  // Ragged lines of out reach up to a vector back, so then the tiles overlap by that much.
  const int lead = work.is_ragged ? count : 0;

  const Turn turn{work.is_independent};
  for (std::int64_t number = blockIdx.x; number < grid.tiles; number += gridDim.x) {
    std::int64_t position = number;
    const std::int64_t fast = grid.fast.take(position);
    const std::int64_t slow = grid.slow.take(position);
    const std::int64_t top = ((grid.inner_is_fast ? fast : slow) * (tile_side - lead)) - lead;
    const std::int64_t across = (grid.inner_is_fast ? slow : fast) * tile_side;
    const Line corner = line_at(work, position);

    const int part = threadIdx.x % reads_per_row;
    const auto row_of = [](int read) -> int {
      return ((read * block_threads) + threadIdx.x) / reads_per_row;
    };
    overlapped<reads>(
        [&](int read) {
          const std::int64_t index = top + row_of(read);
          const bool exists = corner.has_source && index >= 0 && index < work.inner.source_size;
          return Fetch<Source, source_count>{static_cast<const Source*>(work.formula.data.a) +
                                                 corner.offsets.a + (index * work.inner.strides.a),
                                             1, across + (part * source_count),
                                             exists ? work.across.source_size : 0, work.spans.a};
        },
        [&](int read, const Fetch<Source, source_count>& fetch) {
          const Chunk<Source, source_count> chunk = fetch.get();
          std::uint32_t words[4];
          memcpy(words, &chunk, sizeof words);
#pragma unroll
          for (int word = 0; word < 4; ++word) tile[row_of(read)][(part * 4) + word] = words[word];
        });
    __syncthreads();

#pragma unroll 1
    for (int slot = threadIdx.x; slot < tile_side * writes_per_line; slot += block_threads) {
      const int column = slot / writes_per_line;
      if (across + column >= work.across.size.value) break;
      const int start = lead + (slot % writes_per_line * count);
      if (start == tile_side) continue;
      Line line = corner;
      line.move(work.across, across + column);
      const int first = start - skew_of<Out>(work, line);
      Chunk<Source, count> source;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        source.values[i] = reinterpret_cast<const Source*>(tile[first + i])[column];
      }
      finish<Computes, Source, Out>(work, line, top + first, source);
    }
    __syncthreads();
  }
}

std::int64_t outer_count(const Elementwise& work) {
  std::int64_t count = 1;
  for (int dim = 0; dim < work.outer_rank; ++dim) count *= work.outer[dim].size.value;
  return count;
}

/// How many pieces of `length` cover a line of out, wherever it starts.
template <class Out>
std::int64_t pieces_per_line(const Elementwise& work, int length) {
  return (work.inner.size.value + (work.is_ragged ? per_vector<Out> - 1 : 0) + length - 1) / length;
}

template <bool Computes, class Source, class Out>
cudaError_t launch_by_lines(const Elementwise& work, const Target& target, cudaStream_t stream) {
  const Divisor chunks_per_line{pieces_per_line<Out>(work, per_vector<Out>)};
  const std::int64_t chunks = chunks_per_line.value * outer_count(work);
  return launch(by_lines<Computes, Source, Out>, grid_for_threads(chunks), 0, target, stream, work,
                chunks_per_line, chunks);
}

template <bool Computes, class Source, class Out>
cudaError_t launch_transposing(const Elementwise& work, const Target& target, cudaStream_t stream) {
  const std::int64_t inner =
      pieces_per_line<Out>(work, tile_side - (work.is_ragged ? per_vector<Out> : 0));
  const std::int64_t across = (work.across.size.value + tile_side - 1) / tile_side;
  const TileGrid grid{Divisor{std::min(inner, across)}, Divisor{std::max(inner, across)},
                      inner <= across, inner * across * outer_count(work)};
  return launch(transposing<Computes, Source, Out>, grid_for(grid.tiles), 0, target, stream, work,
                grid);
}

template <bool Computes, class Source, class Out>
ElementwiseLaunchers launchers() {
  // Larger elements fill enough of a sector to be gathered one by one.
  if constexpr (sizeof(Source) == 2 || sizeof(Source) == 4) {
    return {launch_by_lines<Computes, Source, Out>, launch_transposing<Computes, Source, Out>};
  } else {
    return {launch_by_lines<Computes, Source, Out>, nullptr};
  }
}

struct PickEpilogue {
  template <class Out, class Source>
  static ElementwiseLaunchers of() {
    return launchers<true, Source, Out>();
  }
};

}  // namespace

ElementwiseLaunchers copy_launchers(int element_bytes) {
  switch (element_bytes) {
    case 1: return launchers<false, std::uint8_t, std::uint8_t>();
    case 2: return launchers<false, std::uint16_t, std::uint16_t>();
    case 4: return launchers<false, std::uint32_t, std::uint32_t>();
    case 8: return launchers<false, std::uint64_t, std::uint64_t>();
    case 16: return launchers<false, uint4, uint4>();
    default: return {};
  }
}

ElementwiseLaunchers epilogue_launchers(DType source, DType out) {
  return with_types<PickEpilogue>(out, source);
}

}  // namespace gemmet::detail::cuda::kernels
