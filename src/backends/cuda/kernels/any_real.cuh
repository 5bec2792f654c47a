#pragma once

// Elements of f16, bf16 or f32, for kernels that learn the dtype as they run.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {

/// Apart from `real_of`, so that a kernel need not wait for the load where it starts it.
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

/// Scales one sum of a product, completes the formula and stores the result.
__device__ __forceinline__ void finish_sum(const Formula& formula, const Offsets& at, DType dtype,
                                           float sum) {
  if (formula.data.c != nullptr) sum *= static_cast<const float*>(formula.data.c)[at.c];
  if (formula.data.d != nullptr) sum *= static_cast<const float*>(formula.data.d)[at.d];
  float values[1] = {sum};
  apply_formula(formula, values, [&](auto pick) {
    return Chunk<float, 1>{{real_of(load_bits(pick(formula.data), pick(at), dtype), dtype)}};
  });
  store_real(formula.data.out, at.out, dtype, values[0]);
}

}  // namespace gemmet::detail::cuda::kernels
