#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <gemmet/dtype.hpp>

namespace gemmet {
namespace detail {

/// A sign, an exponent and `FractionBits` in a byte. `Overflow` is what a value too large becomes,
/// and the patterns above it are NaN.
template <unsigned FractionBits, std::uint32_t Overflow, bool OverflowIsInfinity>
struct Float8 {
  std::uint8_t bits = 0;

  constexpr Float8() = default;
  constexpr explicit Float8(float value) noexcept {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7fffffffU;
    std::uint32_t result = 0x7fU;
    if (magnitude < least_normal) {
      // This float's ulp is the smallest FP8 subnormal, so the addition does the rounding.
      constexpr auto anchor = std::bit_cast<float>(least_normal + (dropped << 23U));
      result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + anchor) & 0xffU;
    } else if (magnitude <= 0x7f800000U) {
      const std::uint32_t half = (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1U);
      result = std::min((magnitude - rebias + half) >> dropped, Overflow);
    }
    bits = static_cast<std::uint8_t>(result | ((all >> 24U) & 0x80U));
  }

  constexpr operator float() const noexcept {
    constexpr auto least_subnormal = std::bit_cast<float>(least_normal - (FractionBits << 23U));
    const std::uint32_t magnitude = bits & 0x7fU;
    std::uint32_t all = (magnitude << dropped) + rebias;
    if (magnitude < (1U << FractionBits)) {
      all = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * least_subnormal);
    }
    if (OverflowIsInfinity && magnitude == Overflow) all = 0x7f800000U;
    if (magnitude > Overflow) all = 0x7fc00000U;
    return std::bit_cast<float>(all | ((bits & 0x80U) << 24U));
  }

 private:
  static constexpr unsigned dropped = 23 - FractionBits;
  static constexpr std::uint32_t rebias = (128U - (64U >> FractionBits)) << 23U;
  static constexpr std::uint32_t least_normal = rebias + (1U << 23U);
};

}  // namespace detail

// FP8 for host storage. Both round to nearest even; arithmetic goes through float.

/// E4M3 has no infinity: it saturates at 448.
using Float8E4M3 = detail::Float8<3, 0x7eU, false>;
/// E5M2 reaches 57344, and overflows to infinity.
using Float8E5M2 = detail::Float8<2, 0x7cU, true>;

template <>
inline constexpr DType dtype_of<Float8E4M3> = DType::f8_e4m3;
template <>
inline constexpr DType dtype_of<Float8E5M2> = DType::f8_e5m2;

}  // namespace gemmet
