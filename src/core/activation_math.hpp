#pragma once

// The activations' arithmetic, shared by the CPU's loops and the GPU's kernels. C++17, for nvcc.

#include <cmath>
#include <gemmet/activation.hpp>

#include "core/exponentials.hpp"
#include "core/inline.hpp"

namespace gemmet::detail {

// `IsApproximate` allows a GPU's fast-math intrinsics, which are accurate enough for 16-bit
// results.

template <bool IsApproximate, class Real>
GEMMET_INLINE Real logistic(Real x) {
#ifdef __CUDA_ARCH__
  if constexpr (IsApproximate) {
    // __expf and __fdividef would spend as many instructions again on subnormals.
    float power = -1.4426950408889634F * x;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    float result = 1 + power;
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(result));
    return result;
  }
#endif
  // Beyond the limit the result is 0 or 1, and the exponential is out of range.
  constexpr Real limit = sizeof(Real) == 4 ? 87 : 708;
  const Real clamped = std::abs(x) > limit ? std::copysign(limit, x) : x;
  const Real numerator = x < -limit ? Real{0} : Real{1};
  const Real denominator = Real{1} + exponential(-clamped);
#ifdef __CUDA_ARCH__
  // The denominator is in the range where this is within an ulp, at a quarter of the instructions.
  if constexpr (sizeof(Real) == 4) return __fdividef(numerator, denominator);
#endif
  return numerator / denominator;
}

#ifdef __CUDA_ARCH__
/// GELU as max(x, 0) - |x| tail(|x|), where tail is the normal distribution's, in half the
/// instructions of erf or erfc. The polynomials are minimax fits. The approximate one is of the
/// tail's logarithm, and leaves the result within 3e-7.
template <bool IsApproximate>
__device__ __forceinline__ float gelu_by_tail(float x) {
  // The tail is 0 from here on, and an infinite x must not multiply it.
  const float a = fminf(fabsf(x), 14);
  const auto horner = [](float t, float sum, auto... lower) {
    ((sum = (sum * t) + lower), ...);
    return sum;
  };
  float tail = IsApproximate
                   ? horner(a, -9.88043553e-07F, 4.46306294e-05F, -0.000809146673F, 0.00811887532F,
                            -0.0533710085F, -0.458862722F, -1.15115356F, -1.0F)
                   : -0.7213475204F * a * a;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(tail));
  if constexpr (!IsApproximate) {
    // The tail over exp(-a^2 / 2) is nearly a polynomial in t.
    const float t = __fdividef(1, 1 + (0.4F * a));
    tail *= horner(t, -0.037017316F, 0.18814419F, -0.34834424F, 0.22270074F, 0.006440998F,
                   0.15080112F, 0.15760164F, 0.15967284F) *
            t;
  }
  return (x < 0 ? 0 : x) - (a * tail);
}
#endif

/// x * gate. A gate of 0 gives 0 even for an infinite x, which is the function's limit.
template <class Real>
GEMMET_INLINE Real gated(Real x, Real gate) {
  const Real product = x * gate;
  return gate == Real{0} ? Real{0} : product;
}

template <class Real>
GEMMET_INLINE Real hard_logistic(Real x) {
  // A division costs a GPU ten instructions. 6 * (1 / 6) and 3 * (1 / 6) still round to 1 and 0.5.
  const Real shifted = x + Real{3};
  const Real floored = shifted < Real{0} ? Real{0} : shifted;
  return (floored > Real{6} ? Real{6} : floored) * (Real{1} / Real{6});
}

/// Every comparison is written so that NaN takes the branch that propagates it.
template <ActivationKind Function, bool IsApproximate, class Real>
GEMMET_INLINE Real activate(Real x, [[maybe_unused]] Real parameter) {
  if constexpr (Function == ActivationKind::relu) {
    return x < Real{0} ? Real{0} : x;
  } else if constexpr (Function == ActivationKind::clipped_relu) {
    const Real floored = x < Real{0} ? Real{0} : x;
    return floored > parameter ? parameter : floored;
  } else if constexpr (Function == ActivationKind::leaky_relu) {
    return x < Real{0} ? gated(x, parameter) : x;
  } else if constexpr (Function == ActivationKind::hardswish) {
    return gated(x, hard_logistic(x));
  } else if constexpr (Function == ActivationKind::hardsigmoid) {
    return hard_logistic(x);
  } else if constexpr (Function == ActivationKind::elu) {
    const Real negative = x > Real{0} ? Real{0} : x;
    const Real positive = x > Real{0} ? x : Real{0};
    return positive + (parameter * exponential_minus_one(negative));
  } else if constexpr (Function == ActivationKind::sigmoid) {
    return logistic<IsApproximate>(x);
  } else if constexpr (Function == ActivationKind::tanh) {
    return hyperbolic_tangent(x);
  } else if constexpr (Function == ActivationKind::swish) {
    return gated(x, logistic<IsApproximate>(parameter * x));
  } else if constexpr (Function == ActivationKind::gelu) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Real) == 4) return gelu_by_tail<IsApproximate>(x);
#endif
    return gated(x, normal_cdf(x));
  } else {
    // (1 + tanh(u)) / 2 is logistic(2 u).
    const Real cubic = x + (static_cast<Real>(0.044715) * x * x * x);
    return gated(x, logistic<IsApproximate>(static_cast<Real>(1.5957691216057308) * cubic));
  }
}

template <ActivationKind Function, bool IsApproximate, class Real>
GEMMET_INLINE void activate_each(const Real* values, int count, Real parameter, Real* results) {
  for (int i = 0; i < count; ++i) {
    results[i] = activate<Function, IsApproximate>(values[i], parameter);
  }
}

/// Chooses the function once, outside the loop, so that the loop can be unrolled or vectorised.
/// `results` may be `values`, and for the identity must be.
template <bool IsApproximate = false, class Real>
GEMMET_INLINE void activate_all(ActivationKind kind, Real parameter, const Real* values, int count,
                                Real* results) {
  using Name = ActivationKind;
  switch (kind) {
    case Name::identity: return;
    case Name::relu:
      return activate_each<Name::relu, IsApproximate>(values, count, parameter, results);
    case Name::clipped_relu:
      return activate_each<Name::clipped_relu, IsApproximate>(values, count, parameter, results);
    case Name::elu:
      return activate_each<Name::elu, IsApproximate>(values, count, parameter, results);
    case Name::sigmoid:
      return activate_each<Name::sigmoid, IsApproximate>(values, count, parameter, results);
    case Name::tanh:
      return activate_each<Name::tanh, IsApproximate>(values, count, parameter, results);
    case Name::swish:
      return activate_each<Name::swish, IsApproximate>(values, count, parameter, results);
    case Name::gelu:
      return activate_each<Name::gelu, IsApproximate>(values, count, parameter, results);
    case Name::gelu_tanh:
      return activate_each<Name::gelu_tanh, IsApproximate>(values, count, parameter, results);
    case Name::leaky_relu:
      return activate_each<Name::leaky_relu, IsApproximate>(values, count, parameter, results);
    case Name::hardswish:
      return activate_each<Name::hardswish, IsApproximate>(values, count, parameter, results);
    case Name::hardsigmoid:
      return activate_each<Name::hardsigmoid, IsApproximate>(values, count, parameter, results);
  }
}

}  // namespace gemmet::detail
