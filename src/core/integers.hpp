#pragma once

#include <cstdint>
#include <limits>

namespace gemmet::detail {

/// The largest size that a vendor's 32-bit interface takes.
inline constexpr std::int64_t int32_limit = std::numeric_limits<std::int32_t>::max();

/// For a value that is not negative and a positive divisor.
template <class Integer>
constexpr Integer divide_up(Integer value, Integer divisor) {
  return (value / divisor) + (value % divisor != 0 ? 1 : 0);
}

template <class Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return divide_up(value, multiple) * multiple;
}

/// The largest power of two that divides `address`, up to `limit`, itself a power of two.
constexpr std::uint64_t alignment_of(std::uint64_t address, std::uint64_t limit) {
  const std::uint64_t bits = address | limit;
  return bits & (~bits + 1);
}

}  // namespace gemmet::detail
