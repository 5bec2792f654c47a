#pragma once

// Kernel::slabs, for outputs of few elements, or that start off the vectors' boundaries. A block
// copies a contiguous tile to shared memory by vectors, whatever it holds, and reads it back
// element by element.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/reduce/lanes.cuh"
#include "backends/cuda/reduce/reducers.cuh"
#include "backends/cuda/reduce/vectors.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

/// Where a byte of the tile lies, with `gap` bytes left after every 128.
__device__ __forceinline__ unsigned past_gaps(unsigned offset, unsigned gap) {
  return offset + (offset / 128 * gap);
}

template <class T>
__device__ __forceinline__ void load_tile(char* tile, const uint4* first, int vectors,
                                          const ReduceParams& params) {
  uint4 loaded[batch_vectors];
#pragma unroll
  for (int i = 0; i < batch_vectors; ++i) {
    const int at = (i * block_threads) + static_cast<int>(threadIdx.x);
    if (at < vectors) loaded[i] = load_within(first + at, params.bounds);
  }
#pragma unroll
  for (int i = 0; i < batch_vectors; ++i) {
    const int at = (i * block_threads) + static_cast<int>(threadIdx.x);
    if (at >= vectors) break;
    if (params.tile.gap == 0) {
      reinterpret_cast<uint4*>(tile)[at] = loaded[i];
      continue;
    }
    auto* const to = reinterpret_cast<Word<T>*>(tile + past_gaps(16 * at, sizeof(Word<T>)));
    const auto words = as_chunk<Word<T>>(loaded[i]);
#pragma unroll
    for (int j = 0; j < per_vector<Word<T>>; ++j) to[j] = words.values[j];
  }
}

/// Adds steps `first` up to `end` of one output, in batches of 8, 4, 2 and 1 that need no bounds.
/// `IsPlain` says that they are contiguous and the tile has no gaps, so offsets are immediates.
template <bool IsPlain, class Reducer>
__device__ __forceinline__ void add_steps(const Reducer& reducer, typename Reducer::State& state,
                                          const char* tile, unsigned offset, int first, int end) {
  using T = typename Reducer::Element;
  const SlabTile& shape = reducer.params.tile;
  const int step = IsPlain ? static_cast<int>(sizeof(T)) : shape.step_bytes;
  offset += first * step;
  const auto add_batch = [&](auto size) {
    constexpr int count = decltype(size)::value;
    Accumulator<T> values[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const char* const element =
          IsPlain ? tile + offset + (i * step) : tile + past_gaps(offset + (i * step), shape.gap);
      values[i] = value_in<T>(*reinterpret_cast<const Stored<T>*>(element));
    }
    reducer.add(state, values, first, 1);
    offset += count * step;
    first += count;
  };
#pragma unroll 1
  while (first + 8 <= end) add_batch(std::integral_constant<int, 8>{});
  if (first + 4 <= end) add_batch(std::integral_constant<int, 4>{});
  if (first + 2 <= end) add_batch(std::integral_constant<int, 2>{});
  if (first < end) add_batch(std::integral_constant<int, 1>{});
}

/// Outputs of `Length` elements, where the work for each but its loads would take most of the time.
template <int Length, class Out, class Reducer>
__device__ __forceinline__ void reduce_tiny(const Reducer& reducer, const char* tile, int outputs,
                                            Out* out) {
  using T = typename Reducer::Element;
  const SlabTile& shape = reducer.params.tile;
#pragma unroll 2
  for (int output = threadIdx.x; output < outputs; output += block_threads) {
    int slab = output;
    const int column = shape.columns.divmod(slab);
    const char* const first = tile + (slab * shape.slab_bytes) + (column * shape.column_bytes);
    Accumulator<T> values[Length];
#pragma unroll
    for (int i = 0; i < Length; ++i) {
      values[i] = value_in<T>(*reinterpret_cast<const Stored<T>*>(first + (i * shape.step_bytes)));
    }
    out[output] = reducer.template result<Out>(reducer.of(values));
  }
}

template <class Reducer>
__global__ void __launch_bounds__(block_threads, 6)
    reduce_slabs(const __grid_constant__ ReduceParams params) {
  using T = typename Reducer::Element;
  const Reducer reducer{params};
  const SlabTile& shape = params.tile;
  __shared__ alignas(16) char tile[slab_tile_bytes / 128 * (128 + sizeof(Word<T>))];

  const std::int64_t first_slab = std::int64_t{blockIdx.x} * shape.slabs;
  const auto slabs = static_cast<int>(min(shape.all_slabs - first_slab, std::int64_t{shape.slabs}));
  const char* const start = static_cast<const char*>(params.x) + (first_slab * shape.slab_bytes);
  const int skew = skew_of(start);
  pdl_wait_and_trigger();
  load_tile<T>(tile, vector_holding(start),
               (skew + ((slabs - 1) * shape.slab_bytes) + shape.extent_bytes + 15) / 16, params);
  __syncthreads();

  const int outputs = slabs * shape.columns.size();
  const auto length = static_cast<int>(params.length);
  const std::int64_t first_out = first_slab * shape.slab_to;
  if constexpr (is_real<T> && sizeof(T) <= 4) {
    if (shape.is_tiny) {
      return with_out<Reducer>(params, [&](auto* out) {
        if (length == 2) reduce_tiny<2>(reducer, tile + skew, outputs, out + first_out);
        if (length == 3) reduce_tiny<3>(reducer, tile + skew, outputs, out + first_out);
        if (length == 4) reduce_tiny<4>(reducer, tile + skew, outputs, out + first_out);
      });
    }
  }

  // Each lane takes a run of its output's steps. Whole warps stay in the loop, for the shuffles.
  const int lanes = params.block.lanes.size();
  const int first = (static_cast<int>(threadIdx.x) & (lanes - 1)) * shape.lane_steps;
#pragma unroll 1
  for (int thread = threadIdx.x; (thread & ~31) < outputs * lanes; thread += block_threads) {
    int slab = thread >> params.block.lanes.shift;
    const int end = slab < outputs ? min(first + shape.lane_steps, length) : 0;
    const int column = shape.columns.divmod(slab);
    const unsigned offset = skew + (slab * shape.slab_bytes) + (column * shape.column_bytes);
    typename Reducer::State state = Reducer::identity();
    if (shape.is_plain) {
      add_steps<true>(reducer, state, tile, offset, first, end);
    } else {
      add_steps<false>(reducer, state, tile, offset, first, end);
    }
    merge_in_warp<Reducer>(state, lanes);
    if (first == 0 && end > 0) {
      store_result<Reducer>(params, first_out + (slab * shape.slab_to) + (column * shape.column_to),
                            state);
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
