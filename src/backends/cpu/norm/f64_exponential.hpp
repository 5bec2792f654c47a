#pragma once

#include <bit>
#include <cstdint>

#include "backends/cpu/common/lanes.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cpu {

/// exp of an exponent that is not positive, in a form that inlines into a vectorised loop. It
/// reduces the range as SplitExponential does, and a result that would be subnormal is 0.
GEMMET_INLINE double f64_exponential(double x) {
  constexpr double rounder = 0x1.8p52 + 1023;
  const double shifted = (x * 1.4426950408889634) + rounder;
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(shifted) << 52U);
  const double doublings = shifted - rounder;
  const double rest = (x - (doublings * 0x1.62e42feep-1)) - (doublings * 0x1.a39ef35793c76p-33);
  // Taylor's series to the 13th power, by Estrin's scheme.
  const auto two_terms = [&](double factorial, double next)
                             GEMMET_INLINE_LAMBDA { return (1 / factorial) + (rest * (1 / next)); };
  const double square = rest * rest;
  const double fourth = square * square;
  const double low = two_terms(2, 6) + (square * two_terms(24, 120));
  const double middle = two_terms(720, 5040) + (square * two_terms(40320, 362880));
  const double high = two_terms(3628800, 39916800) + (square * two_terms(479001600, 6227020800));
  const double excess = rest + (square * (low + (fourth * (middle + (fourth * high)))));
  const double result = (power * excess) + power;
  return x < -708.39 ? 0 : result;
}

}  // namespace gemmet::detail::cpu
