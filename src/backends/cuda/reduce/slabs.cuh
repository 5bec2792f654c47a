#pragma once

// Kernel::slabs, for outputs of a few elements each. Threads that loaded their own elements would
// have too few bytes in flight, so the block copies a contiguous tile by vectors.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/reduce/reducers.cuh"
#include "backends/cuda/reduce/vectors.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

template <class Reducer>
__global__ void __launch_bounds__(block_threads, 6)
    reduce_slabs(const __grid_constant__ ReduceParams params) {
  using T = typename Reducer::Element;
  constexpr int bytes = sizeof(T);
  constexpr int batch = 4;
  const Reducer reducer{params};
  const auto pitch = static_cast<int>(params.slab.strides.x) * bytes;
  // Slabs that are a multiple of 16 bytes apart would meet in a few banks, so each 128 bytes are
  // then followed by a gap.
  constexpr unsigned gap = sizeof(Word<T>);
  __shared__ alignas(16) char tile[slab_tile_bytes / 128 * (128 + gap)];
  const unsigned own_gap = pitch % 16 == 0 ? gap : 0;
  const auto in_tile = [&](unsigned offset) { return tile + offset + (offset / 128 * own_gap); };

  const std::int64_t first_slab = std::int64_t{blockIdx.x} * params.tile_slabs;
  const auto slabs =
      static_cast<int>(min(params.slab.size.value - first_slab, std::int64_t{params.tile_slabs}));
  const char* const start = static_cast<const char*>(params.x) + (first_slab * pitch);
  const int skew = skew_of(start);
  const int vectors = (skew + ((slabs - 1) * pitch) + (params.slab_extent * bytes) + 15) / 16;
  const uint4* const source = vector_holding(start) + threadIdx.x;

  pdl_wait_and_trigger();
  uint4 loaded[batch_vectors];
#pragma unroll
  for (int i = 0; i < batch_vectors; ++i) {
    const int at = i * block_threads;
    if (at + threadIdx.x < vectors) loaded[i] = load_within(source + at, params.bounds);
  }
#pragma unroll
  for (int i = 0; i < batch_vectors; ++i) {
    const int at = i * block_threads;
    if (at + threadIdx.x >= vectors) break;
    char* const to = in_tile(16 * (at + threadIdx.x));
    if (own_gap == 0) {
      *reinterpret_cast<uint4*>(to) = loaded[i];
    } else {
      const auto words = as_chunk<Word<T>>(loaded[i]);
#pragma unroll
      for (int j = 0; j < 16 / gap; ++j) reinterpret_cast<Word<T>*>(to)[j] = words.values[j];
    }
  }
  __syncthreads();

  const auto length = static_cast<int>(params.length);
  const auto step = static_cast<int>(params.step.x) * bytes;
  const NestDim<Offsets>& columns = params.slab_outputs;
  const std::int64_t first_out = first_slab * params.slab.strides.to;
#pragma unroll 1
  for (int output = threadIdx.x; output < slabs * columns.size.size(); output += block_threads) {
    int slab = output;
    const int column = columns.size.divmod(slab);
    unsigned offset =
        skew + (slab * pitch) + (column * static_cast<int>(columns.strides.x) * bytes);
    typename Reducer::State state = Reducer::identity();
#pragma unroll 1
    for (int first = 0; first < length; first += batch) {
      Accumulator<T> elements[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i, offset += step) {
        elements[i] = reducer.neutral();
        if (i > 0 && first + i >= length) continue;
        elements[i] = value_in<T>(*reinterpret_cast<const Stored<T>*>(in_tile(offset)));
      }
      reducer.add(state, elements, first, 1);
    }
    store_result<Reducer>(
        params, first_out + (slab * params.slab.strides.to) + (column * columns.strides.to), state);
  }
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
