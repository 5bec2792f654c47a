#pragma once

// A rotation's products past the accumulator's range, for the CPU and the GPU. Tables that are
// scaled, as YaRN's are, hold numbers above 1. C++17, for nvcc.

#include <cmath>

#include "core/inline.hpp"

namespace gemmet::detail {

/// a * b + c * d, where `plain` is what that gave. If it is not finite, the factors are scaled so
/// that no product overflows, and Kahan's FMA takes back the rounding of c * d.
template <class Real>
GEMMET_INLINE Real unbounded_products(Real plain, Real a, Real b, Real c, Real d) {
  if (std::isfinite(plain)) return plain;
  constexpr auto unit = static_cast<Real>(sizeof(Real) == 4 ? 0x1p-65 : 0x1p-513);
  const Real second = (c * unit) * (d * unit);
  const Real rounding = std::isfinite(second) ? std::fma(c * unit, d * unit, -second) : 0;
  const Real scaled = std::fma(a * unit, b * unit, second) + rounding;
  // It is NaN too where an infinity meets a number that the unit takes to 0.
  return std::isnan(scaled) ? plain : scaled * (1 / unit) * (1 / unit);
}

}  // namespace gemmet::detail
