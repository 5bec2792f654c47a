#pragma once

// Elements of f16, bf16 or f32, for kernels whose dtype is a run-time parameter.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"

namespace gemmet::detail::cuda::kernels {

/// Separate from `real_of`, so that a kernel can issue the load early and stall only at its use.
__device__ __forceinline__ std::uint32_t load_bits(const void* data, std::int64_t at, DType dtype) {
  return dtype == DType::f32 ? static_cast<const std::uint32_t*>(data)[at]
                             : static_cast<const std::uint16_t*>(data)[at];
}

__device__ __forceinline__ float real_of(std::uint32_t bits, DType dtype) {
  if (dtype == DType::f16) return __half2float(__ushort_as_half(bits));
  return __uint_as_float(dtype == DType::bf16 ? bits << 16U : bits);
}

/// Any other dtype gets the float's four bytes.
__device__ __forceinline__ void store_real(void* data, std::int64_t at, DType dtype, float value) {
  if (dtype == DType::f16) {
    static_cast<__half*>(data)[at] = __float2half_rn(value);
  } else if (dtype == DType::bf16) {
    static_cast<__nv_bfloat16*>(data)[at] = __float2bfloat16_rn(value);
  } else {
    static_cast<float*>(data)[at] = value;
  }
}

/// Applies the epilogue to one accumulator and stores the result. `at` has the offsets in bias,
/// residual and out, which all have `dtype`.
template <class Offsets>
__device__ __forceinline__ void store_with_epilogue(const Epilogue& epilogue, const Offsets& at,
                                                    DType dtype, float accumulator) {
  float values[1] = {accumulator};
  apply_epilogue(epilogue, values, [&](auto select) {
    return Chunk<float, 1>{{real_of(load_bits(select(epilogue.data), select(at), dtype), dtype)}};
  });
  store_real(epilogue.data.out, at.out, dtype, values[0]);
}

}  // namespace gemmet::detail::cuda::kernels
