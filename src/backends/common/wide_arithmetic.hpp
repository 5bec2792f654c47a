#pragma once

// Products and sums that may pass the largest f64 on the way to a result. C++17, for nvcc.

#include "core/wide_score.hpp"

namespace gemmet::detail {

GEMMET_INLINE WideScore wide_product(const WideScore& x, double y) {
  if (x.exponent == 0 && std::isfinite(x.value * y)) return {x.value * y};
  int exponents[2] = {};
  const double product = std::frexp(x.value, &exponents[0]) * std::frexp(y, &exponents[1]);
  return WideScore::of(product, x.exponent + exponents[0] + exponents[1]);
}

GEMMET_INLINE WideScore wide_sum(const WideScore& x, const WideScore& y) {
  if (x.exponent == 0 && y.exponent == 0 && std::isfinite(x.value + y.value)) {
    return {x.value + y.value};
  }
  const int most = 1 + (x.exponent > y.exponent ? x.exponent : y.exponent);
  int exponent = 0;
  const double sum = std::frexp(
      std::ldexp(x.value, x.exponent - most) + std::ldexp(y.value, y.exponent - most), &exponent);
  return WideScore::of(sum, most + exponent);
}

}  // namespace gemmet::detail
