#pragma once

// Conversion between real types with a single rounding, for the CPU and the GPU. C++17, for nvcc.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/inline.hpp"

namespace gemmet::detail {

template <class Integer>
inline constexpr std::int64_t max_of = static_cast<std::int64_t>(
    ~std::uint64_t{0} >> (64 - (8 * sizeof(Integer)) + (std::is_signed_v<Integer> ? 1 : 0)));
template <class Integer>
inline constexpr std::int64_t min_of = std::is_signed_v<Integer> ? -max_of<Integer> - 1 : 0;

/// A float that rounds to 16 bits or fewer as `value` would. Rounding to odd sets a sticky bit,
/// which avoids double rounding.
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
  // Beyond 2^53, the bits that a double would round away are first ORed into a sticky bit.
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  constexpr std::int64_t low = (1 << 11) - 1;
  const bool is_inexact = (value > exact || value < -exact) && (value & low) != 0;
  return rounded_to_odd(static_cast<double>(is_inexact ? (value & ~low) | (low + 1) : value));
}

/// `value` is a float, a double or an int64_t. Integers saturate, and NaN becomes 0.
template <class To, class From>
GEMMET_INLINE To converted(From value) {
  if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (!std::is_integral_v<To>) {
    return static_cast<To>(rounded_to_odd(value));
  } else {
    constexpr auto least = static_cast<From>(min_of<To>);
    constexpr auto most = static_cast<From>(max_of<To>);
    if constexpr (std::is_floating_point_v<From>) value = std::isnan(value) ? 0 : std::rint(value);
    if (value >= most) return static_cast<To>(max_of<To>);
    return static_cast<To>(value < least ? least : value);
  }
}

}  // namespace gemmet::detail
