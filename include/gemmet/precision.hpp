#pragma once

#include <cstdint>

namespace gemmet {

/// How f32 and c64 inputs may be multiplied. f16 and bf16 always accumulate in f32.
/// A device with no faster way to meet a precision runs `strict`.
enum class Precision : std::uint8_t {
  /// The inputs keep their full precision.
  strict = 0,
  /// Inputs may be rounded to TensorFloat-32, with 10 mantissa bits.
  tf32 = 1,
  /// Any algorithm that is as accurate as `strict`, such as bf16x3 emulation on tensor cores.
  f32_split = 2,
};

}  // namespace gemmet
