#pragma once

#include <bit>
#include <cstdint>
#include <gemmet/dtype.hpp>

namespace gemmet {

/// IEEE binary16 for host storage. It rounds to nearest even; arithmetic goes through float.
struct Float16 {
  std::uint16_t bits = 0;

  constexpr Float16() = default;
  constexpr explicit Float16(float value) noexcept {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7fffffffU;
    std::uint32_t result = 0;
    if (magnitude >= 0x47800000U) {  // 2^16 and above
      result = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {
      // Subnormal: the ulp of 0.5F is 2^-24, so the addition does the rounding.
      result = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ffU;
    } else {
      result = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<std::uint16_t>(result | ((all >> 16U) & 0x8000U));
  }

  constexpr operator float() const noexcept {
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t rebias = magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U;
    const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                           : std::bit_cast<float>((magnitude << 13U) + rebias);
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

/// bfloat16 for host storage. It rounds to nearest even; arithmetic goes through float.
struct BFloat16 {
  std::uint16_t bits = 0;

  constexpr BFloat16() = default;
  constexpr explicit BFloat16(float value) noexcept {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (all & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = is_nan ? all | 0x400000U : all + 0x7fffU + ((all >> 16U) & 1U);
    bits = static_cast<std::uint16_t>(rounded >> 16U);
  }

  constexpr operator float() const noexcept {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U);
  }
};

template <>
inline constexpr DType dtype_of<Float16> = DType::f16;
template <>
inline constexpr DType dtype_of<BFloat16> = DType::bf16;

}  // namespace gemmet
