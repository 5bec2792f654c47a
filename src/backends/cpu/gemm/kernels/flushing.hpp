#pragma once

// AMX and AVX-512's bf16 instructions flush subnormal inputs, products and sums to 0, whatever
// MXCSR says. The inputs' least exponents tell whether a product can meet any of those.

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace gemmet::detail::cpu {

/// The least biased exponent among some bf16 values that are not 0. A subnormal's is 0.
using LeastExponent = std::int32_t;
inline constexpr LeastExponent exponent_of_one = 127;
inline constexpr LeastExponent exponent_of_none = 256;

/// Of `rows` runs of `count` values each, which lie `stride` bytes apart.
LeastExponent least_exponent(const std::byte* first, std::int64_t count, std::int64_t rows = 1,
                             std::int64_t stride = 0);

/// A bf16 is a multiple of 2^-7 of its leading bit. So every product, and every rounded sum of
/// them, is a multiple of 2^-14 of the least leading bits' product. No multiple of 2^-126 is
/// subnormal.
constexpr bool may_flush(LeastExponent a, LeastExponent b) {
  return std::min(a, b) == 0 || (a - exponent_of_one) + (b - exponent_of_one) - 14 < -126;
}

}  // namespace gemmet::detail::cpu
