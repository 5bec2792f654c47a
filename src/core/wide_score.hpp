#pragma once

// Attention's scores past the accumulator's range, for the CPU and the GPU. Only their differences
// count, so the result may well be finite. C++17, for nvcc.

#include <cmath>

#include "core/inline.hpp"

namespace gemmet::detail {

/// A score that has overflowed to minus infinity would pass for a key that is left out, and a
/// softcap would hide either infinity. A NaN reaches the result, and has the query done again.
template <class Real>
GEMMET_INLINE Real nan_if_infinite(Real score) {
  return (score * 0) + score;
}

/// value * 2^exponent. The exponent is 0 for any that an f64 holds.
struct WideScore {
  GEMMET_INLINE static WideScore of(double value, int exponent) {
    const double whole = std::ldexp(value, exponent);
    if (std::isfinite(whole) || !std::isfinite(value)) return {whole};
    return {value, exponent};
  }

  GEMMET_INLINE explicit operator double() const {
    return exponent == 0 ? value : std::ldexp(value, exponent);
  }
  GEMMET_INLINE double operator-(const WideScore& other) const {
    const int most = exponent > other.exponent ? exponent : other.exponent;
    if (exponent == 0 && other.exponent == 0) return value - other.value;
    return std::ldexp(
        std::ldexp(value, exponent - most) - std::ldexp(other.value, other.exponent - most), most);
  }
  GEMMET_INLINE bool operator>(const WideScore& other) const { return *this - other > 0; }

  double value = 0;
  int exponent = 0;
};

/// The score of a key: scaled, capped unless `softcap` is 0, and with the mask's entry `added`.
/// `dot(unit)` is the dot product of q * unit and k * unit.
template <class Dot>
GEMMET_INLINE WideScore wide_score(const Dot& dot, double scale, double softcap, double added) {
  // With this unit, 2^75 products of the largest f64s have a finite sum.
  constexpr int unit_exponent = -550;
  const double factor = softcap == 0 ? scale : scale / softcap;
  double product = dot(1.0);
  WideScore score{product * factor};
  if (!std::isfinite(score.value)) {
    int exponents[3] = {};
    if (!std::isfinite(product)) {
      // It is NaN too where an infinity meets a number that the unit takes to 0.
      const double scaled = dot(std::ldexp(1.0, unit_exponent));
      if (!std::isnan(scaled)) product = scaled;
      exponents[2] = -2 * unit_exponent;
    }
    product = std::frexp(product, &exponents[0]) * std::frexp(factor, &exponents[1]);
    score = WideScore::of(product, exponents[0] + exponents[1] + exponents[2]);
  }
  if (softcap != 0) score = {softcap * std::tanh(static_cast<double>(score))};
  if (score.exponent == 0 && std::isfinite(score.value + added)) return {score.value + added};
  return WideScore::of((score.value / 2) + std::ldexp(added, -score.exponent - 1),
                       score.exponent + 1);
}

}  // namespace gemmet::detail
