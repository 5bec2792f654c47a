#pragma once

// Radix sort's key transform, for the CPU and the GPU. C++17, for nvcc.

#include <cstdint>
#include <gemmet/dtype.hpp>
#include <type_traits>

#include "core/inline.hpp"

namespace gemmet::detail {

/// Maps an element's bits to an unsigned key that has the element's order. All NaNs share the
/// largest key, and the two zeros share one. A narrower element goes in the top of `Bits`.
template <class Bits>
struct SortKey {
  static constexpr int width = 8 * sizeof(Bits);
  static constexpr Bits ones = static_cast<Bits>(~Bits{0});
  static constexpr Bits sign = static_cast<Bits>(Bits{1} << (width - 1));

  SortKey() = default;
  explicit SortKey(DType dtype) {
    if (dtype == DType::i32 || dtype == DType::i64) return;
    int exponent_bits = dtype == DType::f16 ? 5 : 8;
    if (dtype == DType::f64) exponent_bits = 11;
    float_sign = sign;
    infinity = static_cast<Bits>(sign - (sign >> exponent_bits));
  }

  GEMMET_INLINE Bits operator()(Bits bits) const {
    const auto magnitude = static_cast<Bits>(bits & ~float_sign);
    const auto twos_complement = static_cast<Bits>(magnitude == bits ? bits : 0 - magnitude);
    return magnitude > infinity ? ones : static_cast<Bits>(twos_complement ^ sign);
  }

  /// As they are here, these leave an integer's order alone.
  Bits float_sign = 0;
  Bits infinity = ones;
};

}  // namespace gemmet::detail
