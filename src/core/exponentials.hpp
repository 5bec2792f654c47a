#pragma once

// exp and related functions, for the activations and softmax. C++17, for nvcc.
//
// The GPU and f64 use libm's, but for the CPU's softmax, which has an f64 form of its own. f32 on
// the CPU has forms that inline into a vectorised loop, where a call to libmvec would spill every
// register. They propagate NaN, and their polynomials are minimax fits of the relative error.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/inline.hpp"

namespace gemmet::detail {

/// For x up to 87. A result that would be subnormal may be 0.
template <class Real>
GEMMET_INLINE Real exponential(Real x) {
  return std::exp(x);
}

/// For x that is not positive.
template <class Real>
GEMMET_INLINE Real exponential_minus_one(Real x) {
  return std::expm1(x);
}

template <class Real>
GEMMET_INLINE Real hyperbolic_tangent(Real x) {
  return std::tanh(x);
}

/// The standard normal distribution's cumulative distribution function.
template <class Real>
GEMMET_INLINE Real normal_cdf(Real x) {
  // erfc keeps its accuracy in the negative tail, where 1 + erf cancels.
  return Real{0.5} * std::erfc(x * static_cast<Real>(-0.7071067811865476));
}

#ifndef __CUDACC__

/// Horner's rule. The lowest power's coefficient comes first.
template <class... Higher>
GEMMET_INLINE float polynomial([[maybe_unused]] float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return lowest + (x * polynomial(x, higher...));
  }
}

/// Range reduction: exp(x) as a power of two times 1 + `excess`.
struct SplitExponential {
  /// Below this the power is not a normal number, and both parts are meaningless.
  static constexpr float least = -87.3F;

  GEMMET_INLINE explicit SplitExponential(float x) {
    // Adding this rounds to an integer, and leaves it in the low bits with an exponent's bias.
    constexpr float rounder = 0x1.8p23F + 127;
    const float shifted = (x * 1.44269504F) + rounder;
    std::uint32_t bits = 0;
    std::memcpy(&bits, &shifted, sizeof bits);
    bits <<= 23;
    std::memcpy(&power, &bits, sizeof power);
    // Cody-Waite: log(2) in two parts, the first so short that its product is exact.
    const float doublings = shifted - rounder;
    const float rest = (x - (doublings * 0.693359375F)) + (doublings * 2.12194440e-4F);
    excess = rest + (rest * rest *
                     polynomial(rest, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366272F,
                                0.0013870696F));
  }

  float power = 0;
  float excess = 0;
};

GEMMET_INLINE float exponential(float x) {
  const SplitExponential split{x};
  const float result = (split.power * split.excess) + split.power;
  return x < SplitExponential::least ? 0 : result;
}

GEMMET_INLINE float exponential_minus_one(float x) {
  const SplitExponential split{x};
  const float result = (split.power * split.excess) + (split.power - 1);
  return x < SplitExponential::least ? -1 : result;
}

GEMMET_INLINE float hyperbolic_tangent(float x) {
  const float shortfall = exponential_minus_one(-2 * std::abs(x));
  return std::copysign(shortfall / (2 + shortfall), x);
}

GEMMET_INLINE float normal_cdf(float x) {
  // The tail over exp(-x^2 / 2) is nearly a polynomial in t.
  const float t = 2.5F / (2.5F + std::abs(x));
  const float tail = exponential(-0.5F * x * x) * t *
                     polynomial(t, 0.15967284F, 0.15760164F, 0.15080112F, 0.006440998F, 0.22270074F,
                                -0.34834424F, 0.18814419F, -0.037017316F);
  return x < 0 ? tail : 1 - tail;
}

#endif

}  // namespace gemmet::detail
