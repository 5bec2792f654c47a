#pragma once

// The activations' derivatives, shared by the CPU's loops and the GPU's kernels. C++17, for nvcc.

#include "core/activation_math.hpp"

namespace gemmet::detail {

/// logistic(x) * logistic(-x), from the smaller factor so that nothing cancels.
template <bool IsApproximate, class Real>
GEMMET_INLINE Real logistic_slope(Real x) {
  const Real smaller = logistic<IsApproximate>(-std::abs(x));
  return smaller * (Real{1} - smaller);
}

/// The derivative of x * logistic(u), where `steepness` is x * du / dx.
template <bool IsApproximate, class Real>
GEMMET_INLINE Real self_gated_slope(Real u, Real steepness) {
  const Real smaller = logistic<IsApproximate>(-std::abs(u));
  const Real larger = Real{1} - smaller;
  return (u < Real{0} ? smaller : larger) + gated(steepness, smaller * larger);
}

#ifdef __CUDA_ARCH__
/// GELU's derivative at -|x| is exp(-x^2 / 2) times a polynomial, a minimax fit to within 2e-7.
__device__ __forceinline__ float approximate_gelu_slope(float x) {
  const float a = std::abs(x) > 14 ? 14 : std::abs(x);
  float slope = 1.67819348e-06F;
  for (const float lower :
       {-3.60394406e-05F, 0.000345980021F, -0.00200028182F, 0.00800260995F, -0.0244100522F,
        0.0612443164F, -0.132562563F, 0.249931023F, -0.79788065F, 0.5F}) {
    slope = (slope * a) + lower;
  }
  float gaussian = -0.7213475204F * a * a;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(gaussian));
  return x < 0 ? slope * gaussian : 1 - (slope * gaussian);
}
#endif

/// dout * activation'(x). NaN in x gives NaN. Where a function is flat, dout may hold anything.
template <ActivationKind Function, bool IsApproximate, class Real>
GEMMET_INLINE Real activation_gradient(Real x, Real dout, [[maybe_unused]] Real parameter) {
  const auto unless_nan = [x](Real gradient) { return std::isnan(x) ? x : gradient; };
  if constexpr (Function == ActivationKind::identity) {
    return dout;
  } else if constexpr (Function == ActivationKind::relu) {
    return unless_nan(x > Real{0} ? dout : Real{0});
  } else if constexpr (Function == ActivationKind::clipped_relu) {
    const Real above = x > Real{0} ? dout : Real{0};
    return unless_nan(x < parameter ? above : Real{0});
  } else if constexpr (Function == ActivationKind::leaky_relu) {
    return unless_nan(x > Real{0} ? dout : gated(dout, parameter));
  } else if constexpr (Function == ActivationKind::hardswish) {
    const Real slope = x >= Real{3} ? Real{1} : (x + Real{1.5}) * (Real{1} / Real{3});
    return x <= Real{-3} ? Real{0} : dout * slope;
  } else if constexpr (Function == ActivationKind::hardsigmoid) {
    return unless_nan(std::abs(x) < Real{3} ? dout * (Real{1} / Real{6}) : Real{0});
  } else if constexpr (Function == ActivationKind::elu) {
    const Real negative = x > Real{0} ? Real{0} : x;
    return x > Real{0} ? dout : dout * (parameter * exponential(negative));
  } else if constexpr (Function == ActivationKind::sigmoid) {
    return dout * logistic_slope<IsApproximate>(x);
  } else if constexpr (Function == ActivationKind::tanh) {
    return dout * (Real{4} * logistic_slope<IsApproximate>(x + x));
  } else if constexpr (Function == ActivationKind::swish) {
    const Real u = unless_nan(gated(x, parameter));
    return dout * self_gated_slope<IsApproximate>(u, u);
  } else if constexpr (Function == ActivationKind::gelu) {
#ifdef __CUDA_ARCH__
    if constexpr (IsApproximate) return dout * approximate_gelu_slope(x);
#endif
    const Real density = exponential(Real{-0.5} * x * x) * static_cast<Real>(0.3989422804014327);
    return dout * (normal_cdf(x) + gated(x, density));
  } else {
    const Real linear = static_cast<Real>(1.5957691216057308) * x;
    const Real square = static_cast<Real>(0.044715) * x * x;
    return dout * self_gated_slope<IsApproximate>(linear * (Real{1} + square),
                                                  linear * (Real{1} + (Real{3} * square)));
  }
}

template <ActivationKind Function, bool IsApproximate, class Real>
GEMMET_INLINE void activation_gradient_of_each(const Real* x, int count, Real parameter,
                                               Real* gradients) {
  for (int i = 0; i < count; ++i) {
    gradients[i] = activation_gradient<Function, IsApproximate>(x[i], gradients[i], parameter);
  }
}

/// Multiplies `gradients` by the derivative at x. As in `activate_all`, the function is chosen
/// once.
template <bool IsApproximate = false, class Real>
GEMMET_INLINE void activation_gradients(ActivationKind kind, Real parameter, const Real* x,
                                        int count, Real* gradients) {
  using Name = ActivationKind;
  switch (kind) {
    case Name::identity: return;
    case Name::relu:
      return activation_gradient_of_each<Name::relu, IsApproximate>(x, count, parameter, gradients);
    case Name::clipped_relu:
      return activation_gradient_of_each<Name::clipped_relu, IsApproximate>(x, count, parameter,
                                                                            gradients);
    case Name::elu:
      return activation_gradient_of_each<Name::elu, IsApproximate>(x, count, parameter, gradients);
    case Name::sigmoid:
      return activation_gradient_of_each<Name::sigmoid, IsApproximate>(x, count, parameter,
                                                                       gradients);
    case Name::tanh:
      return activation_gradient_of_each<Name::tanh, IsApproximate>(x, count, parameter, gradients);
    case Name::swish:
      return activation_gradient_of_each<Name::swish, IsApproximate>(x, count, parameter,
                                                                     gradients);
    case Name::gelu:
      return activation_gradient_of_each<Name::gelu, IsApproximate>(x, count, parameter, gradients);
    case Name::gelu_tanh:
      return activation_gradient_of_each<Name::gelu_tanh, IsApproximate>(x, count, parameter,
                                                                         gradients);
    case Name::leaky_relu:
      return activation_gradient_of_each<Name::leaky_relu, IsApproximate>(x, count, parameter,
                                                                          gradients);
    case Name::hardswish:
      return activation_gradient_of_each<Name::hardswish, IsApproximate>(x, count, parameter,
                                                                         gradients);
    case Name::hardsigmoid:
      return activation_gradient_of_each<Name::hardsigmoid, IsApproximate>(x, count, parameter,
                                                                           gradients);
  }
}

}  // namespace gemmet::detail
