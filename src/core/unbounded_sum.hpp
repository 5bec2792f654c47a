#pragma once

// A sum of f64s whose partial sums may pass the largest f64, for the CPU and the GPU. C++17, for
// nvcc.

#include <cfloat>
#include <cmath>

#include "core/inline.hpp"

namespace gemmet::detail {

/// A mean of finite numbers is finite, though rounding may take it past the `largest`.
template <class Real>
GEMMET_INLINE Real clamped_mean(Real mean, Real largest) {
  return std::abs(mean) > largest ? std::copysign(largest, mean) : mean;
}

/// The sum is kept twice. `scaled` has room for 2^63 addends of any size but loses the tiny ones,
/// so it is read only once `plain` has overflowed. `UnboundedSum{}` is 0.
struct UnboundedSum {
  static constexpr double scale = 0x1p-64;

  GEMMET_INLINE static UnboundedSum of(double value) { return {value, value * scale}; }

  /// `weight` is at most 1.
  GEMMET_INLINE void add(double value, double weight = 1) {
    plain += value * weight;
    scaled += value * weight * scale;
  }
  GEMMET_INLINE void merge(const UnboundedSum& other) {
    plain += other.plain;
    scaled += other.scaled;
  }
  /// By at most 1, which may bring the sum back into range.
  GEMMET_INLINE void multiply(double factor) {
    scaled *= factor;
    plain = std::isfinite(plain) ? plain * factor : scaled / scale;
  }

  GEMMET_INLINE double sum() const { return std::isfinite(plain) ? plain : scaled / scale; }
  /// `weights` is the sum of the weights.
  GEMMET_INLINE double mean(double weights) const {
    const double quotient = (std::isfinite(plain) ? plain : scaled) / weights;
    if (std::isfinite(plain) || !std::isfinite(scaled)) return quotient;
    return clamped_mean(quotient / scale, DBL_MAX);
  }

  double plain;
  double scaled;
};

}  // namespace gemmet::detail
