#pragma once

// The activations' arithmetic, shared by the CPU's loops and the GPU's kernels. C++17, for nvcc.

#include <cmath>
#include <gemmet/activation.hpp>

#include "core/exponentials.hpp"
#include "core/inline.hpp"

namespace gemmet::detail {

// `IsRough` asks only for what a 16-bit result can show, where a GPU gains by that.

template <bool IsRough, class Real>
GEMMET_INLINE Real logistic(Real x) {
#ifdef __CUDA_ARCH__
  if constexpr (IsRough) return __fdividef(1, 1 + __expf(-x));
#endif
  // Beyond the limit the result is 0 or 1, and the exponential is out of range.
  constexpr Real limit = sizeof(Real) == 4 ? 87 : 708;
  const Real clamped = std::abs(x) > limit ? std::copysign(limit, x) : x;
  return (x < -limit ? Real{0} : Real{1}) / (Real{1} + exponential(-clamped));
}

/// x * gate. A closed gate gives 0 even for an infinite x, which is the function's limit.
template <class Real>
GEMMET_INLINE Real gated(Real x, Real gate) {
  const Real product = x * gate;
  return gate == Real{0} ? Real{0} : product;
}

/// Every comparison is written so that NaN takes the branch that keeps it.
template <ActivationKind Function, bool IsRough, class Real>
GEMMET_INLINE Real activate(Real x, [[maybe_unused]] Real parameter) {
  if constexpr (Function == ActivationKind::relu) {
    return x < Real{0} ? Real{0} : x;
  } else if constexpr (Function == ActivationKind::clipped_relu) {
    const Real floored = x < Real{0} ? Real{0} : x;
    return floored > parameter ? parameter : floored;
  } else if constexpr (Function == ActivationKind::elu) {
    const Real negative = x > Real{0} ? Real{0} : x;
    const Real positive = x > Real{0} ? x : Real{0};
    return positive + (parameter * exponential_minus_one(negative));
  } else if constexpr (Function == ActivationKind::sigmoid) {
    return logistic<IsRough>(x);
  } else if constexpr (Function == ActivationKind::tanh) {
    return hyperbolic_tangent(x);
  } else if constexpr (Function == ActivationKind::swish) {
    return gated(x, logistic<IsRough>(parameter * x));
  } else if constexpr (Function == ActivationKind::gelu && IsRough) {
    return gated(x, Real{0.5} + (Real{0.5} * std::erf(x * static_cast<Real>(0.7071067811865476))));
  } else if constexpr (Function == ActivationKind::gelu) {
    return gated(x, normal_share(x));
  } else {
    // (1 + tanh(u)) / 2 is logistic(2 u).
    const Real cubic = x + (static_cast<Real>(0.044715) * x * x * x);
    return gated(x, logistic<IsRough>(static_cast<Real>(1.5957691216057308) * cubic));
  }
}

template <ActivationKind Function, bool IsRough, class Real>
GEMMET_INLINE void activate_each(const Real* values, int count, Real parameter, Real* results) {
  for (int i = 0; i < count; ++i) results[i] = activate<Function, IsRough>(values[i], parameter);
}

/// Chooses the function once, outside the loop, so that the loop can be unrolled or vectorised.
/// `results` may be `values`, and for the identity must be.
template <bool IsRough = false, class Real>
GEMMET_INLINE void activate_all(ActivationKind kind, Real parameter, const Real* values, int count,
                                Real* results) {
  using Name = ActivationKind;
  switch (kind) {
    case Name::identity: return;
    case Name::relu: return activate_each<Name::relu, IsRough>(values, count, parameter, results);
    case Name::clipped_relu:
      return activate_each<Name::clipped_relu, IsRough>(values, count, parameter, results);
    case Name::elu: return activate_each<Name::elu, IsRough>(values, count, parameter, results);
    case Name::sigmoid:
      return activate_each<Name::sigmoid, IsRough>(values, count, parameter, results);
    case Name::tanh: return activate_each<Name::tanh, IsRough>(values, count, parameter, results);
    case Name::swish: return activate_each<Name::swish, IsRough>(values, count, parameter, results);
    case Name::gelu: return activate_each<Name::gelu, IsRough>(values, count, parameter, results);
    case Name::gelu_tanh:
      return activate_each<Name::gelu_tanh, IsRough>(values, count, parameter, results);
  }
}

}  // namespace gemmet::detail
