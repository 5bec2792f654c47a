#pragma once

// FP8's bits to and from floats, with the host types' rounding and overflow.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <gemmet/dtype.hpp>

namespace gemmet::detail::cuda::kernels {

__device__ __forceinline__ bool is_float8(DType dtype) {
  return dtype == DType::f8_e4m3 || dtype == DType::f8_e5m2;
}

__device__ __forceinline__ float float_of_float8(std::uint8_t bits, DType dtype) {
  // E5M2 is the upper byte of an f16.
  if (dtype == DType::f8_e5m2) return __half2float(__ushort_as_half(bits << 8U));
  return __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
}

__device__ __forceinline__ std::uint8_t float8_of(float value, DType dtype) {
  if (dtype == DType::f8_e4m3) return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
  // The hardware only saturates. Infinity's pattern follows the largest number's.
  constexpr float least_overflow = 61440;
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2) +
         (fabsf(value) >= least_overflow ? 1 : 0);
}

}  // namespace gemmet::detail::cuda::kernels
