// Copies and epilogues between any two layouts. Each thread stores one aligned 16-byte vector of
// out, wherever out's rows start, and loads its inputs with the widest accesses that they allow.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/elementwise/elementwise.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Where one row starts in each operand.
struct RowStart {
  ElementwiseOperands<std::int64_t> offsets;
  /// False where x is absent, or the row is out's zero padding.
  bool has_x;

  __device__ __forceinline__ void advance(const ElementwiseDim& dim, std::int64_t index) {
    offsets.x += index * dim.strides.x;
    offsets.bias += index * dim.strides.bias;
    offsets.residual += index * dim.strides.residual;
    offsets.out += index * dim.strides.out;
    has_x = has_x && index < dim.x_size;
  }
};

__device__ __forceinline__ RowStart row_at(const ElementwiseParams& params, std::int64_t position) {
  RowStart row{{}, params.x != nullptr};
#pragma unroll 1
  for (int dim = 0; dim < params.outer_rank; ++dim) {
    row.advance(params.outer[dim], params.outer[dim].size.divmod(position));
  }
  return row;
}

/// How many elements past a 16-byte boundary out's row starts.
template <class Out>
__device__ __forceinline__ int skew_of(const ElementwiseParams& params, const RowStart& row) {
  const Out* const start = static_cast<const Out*>(params.epilogue.data.out) + row.offsets.out;
  return params.is_unaligned
             ? static_cast<int>(reinterpret_cast<std::uintptr_t>(start) % 16 / sizeof(Out))
             : 0;
}

/// Stores a chunk of x at column `first` of out's row, through the epilogue if `HasEpilogue`.
template <bool HasEpilogue, class Source, class Out, int Count>
__device__ __forceinline__ void store_result(const ElementwiseParams& params, const RowStart& row,
                                             std::int64_t first,
                                             const Chunk<Source, Count>& source) {
  const Epilogue& epilogue = params.epilogue;
  const std::int64_t size = params.inner.size.value;
  Chunk<Out, Count> result;
  if constexpr (HasEpilogue) {
    Accumulator<Out> values[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = widened(source.values[i], params.conjugate_x);
    const auto load = [&](auto select) {
      return ChunkLoad<Out, Count>{
          static_cast<const Out*>(select(epilogue.data)) + select(row.offsets),
          select(params.inner.strides), first, size, select(params.spans)}
          .get();
    };
    apply_epilogue<sizeof(Out) == 2>(epilogue, values, load);
    if constexpr (is_real<Out> && std::is_same_v<Source, Out>) {
      if (params.blends) {
        const auto alpha = value_of<Accumulator<Out>>(params.blend_alpha);
        const auto beta = value_of<Accumulator<Out>>(params.blend_beta);
#pragma unroll
        for (Accumulator<Out>& value : values) value *= alpha;
        if (beta != 0) {
          const Chunk<Out, Count> before = load(SelectOut{});
#pragma unroll
          for (int i = 0; i < Count; ++i) values[i] += beta * widened(before.values[i], false);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Count; ++i) result.values[i] = static_cast<Out>(values[i]);
  } else {
    result = params.x != nullptr ? source : as_chunk<Out>(params.pattern);
  }
  store_chunk(result, static_cast<Out*>(epilogue.data.out) + row.offsets.out,
              params.inner.strides.out, first, size);
}

/// A 16-bit epilogue fits 48 registers, for five blocks an SM. Unbounded, ptxas takes 62.
template <bool HasEpilogue, class Source, class Out>
__global__ void __launch_bounds__(block_threads, HasEpilogue && sizeof(Out) == 2 ? 5 : 0)
    by_rows(const __grid_constant__ ElementwiseParams params, const Divisor chunks_per_row,
            const std::int64_t chunks) {
  constexpr int count = per_vector<Out>;
  const PdlScope pdl{params.is_independent};
  for (std::int64_t chunk = global_thread_index(); chunk < chunks; chunk += grid_threads()) {
    std::int64_t position = chunk;
    const std::int64_t chunk_in_row = chunks_per_row.divmod(position);
    const RowStart row = row_at(params, position);
    const std::int64_t first = (chunk_in_row * count) - skew_of<Out>(params, row);
    const ChunkLoad<Source, count> source{static_cast<const Source*>(params.x) + row.offsets.x,
                                          params.inner.strides.x, first,
                                          row.has_x ? params.inner.x_size : 0, params.spans.x};
    store_result<HasEpilogue, Source, Out>(params, row, first, source.get());
  }
}

constexpr int tile_side = 64;

/// The rasterisation of tiles. The dimension with fewer tiles varies fastest, so that the resident
/// blocks touch neighbouring memory in both x and out.
struct TileGrid {
  Divisor fast;
  Divisor slow;
  bool inner_is_fast;
  std::int64_t tiles;
};

/// Issues `Count` loads, and only then passes each to `use`, so that all are in flight at once.
template <int Count, class Issue, class Use>
__device__ __forceinline__ void issue_then_use(const Issue& issue, const Use& use) {
  if constexpr (Count > 0) {
    const auto load = issue(Count - 1);
    issue_then_use<Count - 1>(issue, use);
    use(Count - 1, load);
  }
}

template <bool HasEpilogue, class Source, class Out>
__global__ void __launch_bounds__(block_threads)
    transposing(const __grid_constant__ ElementwiseParams params, const TileGrid grid) {
  constexpr int count = per_vector<Out>;
  constexpr int source_count = per_vector<Source>;
  constexpr int reads_per_row = tile_side / source_count;
  constexpr int writes_per_column = tile_side / count;
  constexpr int reads = tile_side * reads_per_row / block_threads;
  // An odd number of words a row avoids bank conflicts when a column is read.
  constexpr int row_words = (tile_side * sizeof(Source) / 4) + 1;
  __shared__ std::uint32_t tile[tile_side][row_words];
  // In an unaligned row of out a vector may start before the tile, so tiles overlap by a halo.
  const int halo = params.is_unaligned ? count : 0;

  const PdlScope pdl{params.is_independent};
  for (std::int64_t tile_index = blockIdx.x; tile_index < grid.tiles; tile_index += gridDim.x) {
    std::int64_t position = tile_index;
    const std::int64_t fast = grid.fast.divmod(position);
    const std::int64_t slow = grid.slow.divmod(position);
    const std::int64_t top = ((grid.inner_is_fast ? fast : slow) * (tile_side - halo)) - halo;
    const std::int64_t transposed = (grid.inner_is_fast ? slow : fast) * tile_side;
    const RowStart corner = row_at(params, position);

    const int part = threadIdx.x % reads_per_row;
    const auto row_of = [](int read) -> int {
      return ((read * block_threads) + threadIdx.x) / reads_per_row;
    };
    issue_then_use<reads>(
        [&](int read) {
          const std::int64_t index = top + row_of(read);
          const bool exists = corner.has_x && index >= 0 && index < params.inner.x_size;
          return ChunkLoad<Source, source_count>{
              static_cast<const Source*>(params.x) + corner.offsets.x +
                  (index * params.inner.strides.x),
              1, transposed + (part * source_count), exists ? params.transposed.x_size : 0,
              params.spans.x};
        },
        [&](int read, const ChunkLoad<Source, source_count>& load) {
          const Chunk<Source, source_count> chunk = load.get();
          std::uint32_t words[4];
          memcpy(words, &chunk, sizeof words);
#pragma unroll
          for (int word = 0; word < 4; ++word) tile[row_of(read)][(part * 4) + word] = words[word];
        });
    __syncthreads();

#pragma unroll 1
    for (int slot = threadIdx.x; slot < tile_side * writes_per_column; slot += block_threads) {
      const int column = slot / writes_per_column;
      if (transposed + column >= params.transposed.size.value) break;
      const int start = halo + (slot % writes_per_column * count);
      if (start == tile_side) continue;
      RowStart row = corner;
      row.advance(params.transposed, transposed + column);
      const int first = start - skew_of<Out>(params, row);
      Chunk<Source, count> source;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        source.values[i] = reinterpret_cast<const Source*>(tile[first + i])[column];
      }
      store_result<HasEpilogue, Source, Out>(params, row, top + first, source);
    }
    __syncthreads();
  }
}

std::int64_t outer_count(const ElementwiseParams& params) {
  std::int64_t count = 1;
  for (int dim = 0; dim < params.outer_rank; ++dim) count *= params.outer[dim].size.value;
  return count;
}

/// How many pieces of `length` cover a row of out, wherever it starts.
template <class Out>
std::int64_t pieces_per_row(const ElementwiseParams& params, int length) {
  return (params.inner.size.value + (params.is_unaligned ? per_vector<Out> - 1 : 0) + length - 1) /
         length;
}

template <bool HasEpilogue, class Source, class Out>
cudaError_t launch_by_rows(const ElementwiseParams& params, const Target& target,
                           cudaStream_t stream) {
  const Divisor chunks_per_row{pieces_per_row<Out>(params, per_vector<Out>)};
  const std::int64_t chunks = chunks_per_row.value * outer_count(params);
  return launch(by_rows<HasEpilogue, Source, Out>, grid_for_threads(chunks), 0, target, stream,
                params, chunks_per_row, chunks);
}

template <bool HasEpilogue, class Source, class Out>
cudaError_t launch_transposing(const ElementwiseParams& params, const Target& target,
                               cudaStream_t stream) {
  const std::int64_t inner =
      pieces_per_row<Out>(params, tile_side - (params.is_unaligned ? per_vector<Out> : 0));
  const std::int64_t transposed = (params.transposed.size.value + tile_side - 1) / tile_side;
  const TileGrid grid{Divisor{std::min(inner, transposed)}, Divisor{std::max(inner, transposed)},
                      inner <= transposed, inner * transposed * outer_count(params)};
  return launch(transposing<HasEpilogue, Source, Out>, grid_for(grid.tiles), 0, target, stream,
                params, grid);
}

template <bool HasEpilogue, class Source, class Out>
ElementwiseLaunchers launchers() {
  // Larger elements use enough of a 32-byte sector for uncoalesced loads to be fast.
  if constexpr (sizeof(Source) == 2 || sizeof(Source) == 4) {
    return {launch_by_rows<HasEpilogue, Source, Out>, launch_transposing<HasEpilogue, Source, Out>};
  } else {
    return {launch_by_rows<HasEpilogue, Source, Out>, nullptr};
  }
}

struct EpilogueDispatch {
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

ElementwiseLaunchers epilogue_launchers(DType x, DType out) {
  return with_types<EpilogueDispatch>(out, x);
}

}  // namespace gemmet::detail::cuda::kernels
