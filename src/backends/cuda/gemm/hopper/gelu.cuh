#pragma once

// GELU for 16-bit results, in 11 instructions where erf takes 30. Each one shows wherever no main
// loop hides the epilogue.

#include "backends/cuda/gemm/hopper/gelu.hpp"

namespace gemmet::detail::cuda::kernels::hopper {

template <int Count>
__device__ __forceinline__ void gelu_for_16_bits(const GeluTail& tail, float (&values)[Count]) {
#pragma unroll
  for (float& x : values) {
    const float t = fabsf(x);
    float exponent = tail.coefficients[6];
#pragma unroll
    for (int power = 5; power >= 0; --power) exponent = fmaf(exponent, t, tail.coefficients[power]);
    float gate = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(gate) : "f"(fmaf(exponent, t, -1)));
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    // t q is less than 1. Saturating is free, and turns an infinite t's NaN into 0.
    x -= __saturatef(t * gate);
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper
