#pragma once

// What the tensor-core kernels share: pairs of 16-bit numbers in a word, and the softmax's
// approximate instructions.

#include "backends/cuda/common/ldmatrix_transposed.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {

template <class T>
using PairOf = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class To, class From>
__device__ __forceinline__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
__device__ __forceinline__ PairOf<T> rounded_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    return __floats2half2_rn(low, high);
  } else {
    return __floats2bfloat162_rn(low, high);
  }
}

template <class T>
__device__ __forceinline__ std::uint32_t packed_pair(float low, float high) {
  return bits_as<std::uint32_t>(rounded_pair<T>(low, high));
}

template <class T>
__device__ __forceinline__ float2 unpacked_pair(std::uint32_t word) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(bits_as<__half2>(word));
  } else {
    return {bits_as<float>(word << 16U), bits_as<float>(word & 0xffff0000U)};
  }
}

__device__ __forceinline__ float fast_exp2(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

/// Exact for a power of two.
__device__ __forceinline__ float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace gemmet::detail::cuda::kernels
