#pragma once

#include <cstdint>
#include <gemmet/dtype.hpp>

namespace gemmet::detail {

constexpr std::int64_t bytes_of(DType dtype) { return size_in_bits(dtype) / 8; }
constexpr bool is_16_bit_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_fp8(DType dtype) { return dtype == DType::f8_e4m3 || dtype == DType::f8_e5m2; }
constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }

/// Real or complex: the dtypes that arithmetic takes. FP8 is only copied and multiplied.
constexpr bool is_floating(DType dtype) {
  return is_16_bit_float(dtype) || is_complex(dtype) || dtype == DType::f32 || dtype == DType::f64;
}

/// The dtype of a number's real part.
constexpr DType real_part_of(DType dtype) {
  if (dtype == DType::c64) return DType::f32;
  return dtype == DType::c128 ? DType::f64 : dtype;
}

/// The dtype of the accumulators for inputs of `dtype`.
constexpr DType accumulator_of(DType dtype) { return is_16_bit_float(dtype) ? DType::f32 : dtype; }

}  // namespace gemmet::detail
