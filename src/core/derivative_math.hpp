#pragma once

// The arithmetic of each Derivative, shared by the CPU's loops and the GPU's kernels. C++17, for
// nvcc.

#include "core/activation_derivative.hpp"
#include "core/arithmetic_math.hpp"
#include "core/derivative.hpp"

namespace gemmet::detail {

/// All but the activations'.
template <Derivative Kind, class Real>
GEMMET_INLINE Real times_derivative(Real x, [[maybe_unused]] Real y, Real dout) {
  if constexpr (Kind == Derivative::reciprocal) {
    return dout / x;
  } else if constexpr (Kind == Derivative::divisor) {
    // x * x would overflow sooner than the result does.
    return -dout * (y / x / x);
  } else if constexpr (Kind == Derivative::exp) {
    return dout * full_range_exp(x);
  } else if constexpr (Kind == Derivative::sqrt) {
    return dout / (Real{2} * std::sqrt(x));
  } else if constexpr (Kind == Derivative::rsqrt) {
    return Real{-0.5} * dout / std::sqrt(x) / x;
  } else if constexpr (Kind == Derivative::equal) {
    const Real share = x == y ? dout : Real{0};
    return std::isnan(y) ? y : share;
  } else {
    const bool wins = Kind == Derivative::maximum ? x > y : x < y;
    const bool loses = Kind == Derivative::maximum ? x < y : x > y;
    const Real level = x == y ? Real{0.5} * dout : x + y;  // The sum is NaN.
    const Real unbeaten = wins ? dout : level;
    return loses ? Real{0} : unbeaten;
  }
}

template <Derivative Kind, class Real>
GEMMET_INLINE void times_each_derivative(const Real* x, const Real* y, int count, Real* gradients) {
  for (int i = 0; i < count; ++i) gradients[i] = times_derivative<Kind>(x[i], y[i], gradients[i]);
}

/// Multiplies `gradients` by the derivative, which is chosen once. The activation's
/// own value is the caller's to apply.
template <bool IsApproximate, class Real>
GEMMET_INLINE void times_derivatives(Derivative kind, ActivationKind activation, Real parameter,
                                     const Real* x, const Real* y, int count, Real* gradients) {
  using Name = Derivative;
  switch (kind) {
    case Name::one:
    case Name::activated: return;
    case Name::activation:
      for (int i = 0; i < count; ++i) gradients[i] *= y[i];
      return activation_gradients<IsApproximate>(activation, parameter, x, count, gradients);
    case Name::reciprocal: return times_each_derivative<Name::reciprocal>(x, y, count, gradients);
    case Name::divisor: return times_each_derivative<Name::divisor>(x, y, count, gradients);
    case Name::maximum: return times_each_derivative<Name::maximum>(x, y, count, gradients);
    case Name::minimum: return times_each_derivative<Name::minimum>(x, y, count, gradients);
    case Name::exp: return times_each_derivative<Name::exp>(x, y, count, gradients);
    case Name::sqrt: return times_each_derivative<Name::sqrt>(x, y, count, gradients);
    case Name::rsqrt: return times_each_derivative<Name::rsqrt>(x, y, count, gradients);
    case Name::equal: return times_each_derivative<Name::equal>(x, y, count, gradients);
  }
}

/// x = dout * activation(x)
template <bool IsApproximate, class Real>
GEMMET_INLINE void activate_and_scale(ActivationKind activation, Real parameter, const Real* dout,
                                      int count, Real* x) {
  activate_all<IsApproximate>(activation, parameter, x, count, x);
  for (int i = 0; i < count; ++i) x[i] *= dout[i];
}

/// Turns `values` from dout into dout * derivative. With `wants_dy`, x becomes dout *
/// activation(x). `spare` is as long as the others.
template <bool IsApproximate, class Real>
GEMMET_INLINE void differentiate(Derivative kind, ActivationKind activation, Real parameter,
                                 bool wants_dy, Real* x, const Real* y, int count, Real* values,
                                 Real* spare) {
  const bool activates = wants_dy || kind == Derivative::activated;
  for (int i = 0; i < count && activates; ++i) spare[i] = values[i];
  times_derivatives<IsApproximate>(kind, activation, parameter, x, y, count, values);
  if (!activates) return;
  activate_and_scale<IsApproximate>(activation, parameter, spare, count, x);
  for (int i = 0; i < count && kind == Derivative::activated; ++i) values[i] = x[i];
}

}  // namespace gemmet::detail
