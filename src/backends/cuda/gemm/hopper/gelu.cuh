#pragma once

// GELU for 16-bit results, in 11 instructions where erf takes 30. Each one shows wherever no main
// loop hides the epilogue.

#include <gemmet/activation.hpp>

namespace gemmet::detail::cuda::kernels::hopper {

/// Both forms are max(x, 0) - t q(t), where t is |x| and q is the gate at -t. These are minimax
/// fits of log2(q) + 1 up to t = 5.5, from the first power of t on, and fall ever faster beyond it.
/// The relative error of q is 4e-6 for the exact form, and 1e-4 for the tanh form.
static __constant__ float gelu_tails[2][7] = {
    {-1.15120995F, -4.58561914e-1F, -5.38610510e-2F, 8.45727628e-3F, -9.16870136e-4F,
     5.97443991e-5F, -1.73513634e-6F},
    {-1.15370667F, -4.44411751e-1F, -7.94476105e-2F, 3.16320379e-2F, -9.90327702e-3F,
     1.21157062e-3F, -5.53259887e-5F}};

template <int Count>
__device__ __forceinline__ void gelu_for_16_bits(ActivationKind form, float (&values)[Count]) {
  const float(&tail)[7] = gelu_tails[form == ActivationKind::gelu ? 0 : 1];
#pragma unroll
  for (float& x : values) {
    // q is 0 at the limit, so an infinity gives no NaN.
    const float t = fminf(fabsf(x), 16);
    float exponent = tail[6];
#pragma unroll
    for (int power = 5; power >= 0; --power) exponent = fmaf(exponent, t, tail[power]);
    float gate = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(gate) : "f"(fmaf(exponent, t, -1)));
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    x = fmaf(-t, gate, x);
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper
