#pragma once

#include <cstdint>

namespace gemmet {

/// How f32 and c64 inputs may be multiplied. f16 and bf16 always accumulate in f32.
/// A device with no faster way to meet a precision runs `strict`.
enum class Precision : std::uint8_t {
  /// Every bit of the inputs counts.
  strict = 0,
  /// Inputs may be rounded to 10 bits of fraction.
  tf32 = 1,
  /// Any way that is as accurate as `strict`, tensor cores included.
  f32_split = 2,
};

}  // namespace gemmet
