#pragma once

#include <gemmet/activation.hpp>

namespace gemmet::detail::cuda::kernels::hopper {

/// Both forms of GELU are max(x, 0) - t q(t), where t is |x| and q is the gate at -t. This is a
/// minimax fit of log2(q) + 1 up to t = 5.5, from the first power of t on, and falls ever faster
/// beyond it. As a kernel parameter it takes no registers.
struct GeluTail {
  float coefficients[7];
};

/// The relative error of q is 4e-6 for the exact form, and 1e-4 for the tanh form.
inline GeluTail gelu_tail(ActivationKind form) {
  if (form == ActivationKind::gelu) {
    return {{-1.15120995F, -4.58561914e-1F, -5.38610510e-2F, 8.45727628e-3F, -9.16870136e-4F,
             5.97443991e-5F, -1.73513634e-6F}};
  }
  return {{-1.15370667F, -4.44411751e-1F, -7.94476105e-2F, 3.16320379e-2F, -9.90327702e-3F,
           1.21157062e-3F, -5.53259887e-5F}};
}

}  // namespace gemmet::detail::cuda::kernels::hopper
