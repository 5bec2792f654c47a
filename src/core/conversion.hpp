#pragma once

// One rounding from any real number to any other, for the CPU and the GPU. C++17, for nvcc.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/inline.hpp"

namespace gemmet::detail {

template <class Integer>
inline constexpr std::int64_t most_of = static_cast<std::int64_t>(
    ~std::uint64_t{0} >> (64 - (8 * sizeof(Integer)) + (std::is_signed_v<Integer> ? 1 : 0)));
template <class Integer>
inline constexpr std::int64_t least_of = std::is_signed_v<Integer> ? -most_of<Integer> - 1 : 0;

/// A float that rounds to 16 bits or fewer as `value` would. Rounding to odd keeps a trace of what
/// is lost.
GEMMET_INLINE float rounded_to_odd(float value) { return value; }

GEMMET_INLINE float rounded_to_odd(double value) {
  auto nearest = static_cast<float>(value);
  std::uint32_t bits = 0;
  memcpy(&bits, &nearest, sizeof bits);
  if (std::abs(double{nearest}) > std::abs(value)) --bits;
  if (double{nearest} != value) bits |= 1U;
  memcpy(&nearest, &bits, sizeof bits);
  return nearest;
}

GEMMET_INLINE float rounded_to_odd(std::int64_t value) {
  // Beyond 2^53, the bits that a double would round away are first folded into one that it keeps.
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  constexpr std::int64_t low = (1 << 11) - 1;
  const bool folds = (value > exact || value < -exact) && (value & low) != 0;
  return rounded_to_odd(static_cast<double>(folds ? (value & ~low) | (low + 1) : value));
}

/// `value` is a float, a double or an int64_t. Integers saturate, and take NaN as 0.
template <class To, class From>
GEMMET_INLINE To converted(From value) {
  if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (!std::is_integral_v<To>) {
    return static_cast<To>(rounded_to_odd(value));
  } else {
    constexpr auto least = static_cast<From>(least_of<To>);
    constexpr auto most = static_cast<From>(most_of<To>);
    if constexpr (std::is_floating_point_v<From>) value = std::isnan(value) ? 0 : std::rint(value);
    if (value >= most) return static_cast<To>(most_of<To>);
    return static_cast<To>(value < least ? least : value);
  }
}

}  // namespace gemmet::detail
