#pragma once

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {

/// A pair of bf16 takes a shift and a mask. The conversion would take three instructions.
template <class T, int Count>
__device__ __forceinline__ void widen_all(const Chunk<T, Count> chunk,
                                          Accumulator<T> (&values)[Count]) {
  if constexpr (std::is_same_v<T, __nv_bfloat16> && Count % 2 == 0) {
    const auto pairs = as_chunk<std::uint32_t>(chunk);
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      values[2 * i] = __uint_as_float(pairs.values[i] << 16U);
      values[(2 * i) + 1] = __uint_as_float(pairs.values[i] & 0xffff0000U);
    }
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] = static_cast<Accumulator<T>>(chunk.values[i]);
  }
}

}  // namespace gemmet::detail::cuda::kernels
