#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <gemmet/export.hpp>
#include <string_view>

// CUDA's 16-bit and FP8 types, declared so that they can be mapped without CUDA's headers.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace gemmet {

/// An element type. c64 is a pair of f32, and c128 a pair of f64.
/// The FP8 formats are the Open Compute Project's, which are NVIDIA's too.
enum class DType : std::uint8_t {
  f16 = 0,
  bf16 = 1,
  f32 = 2,
  f64 = 3,
  c64 = 4,
  c128 = 5,
  i8 = 6,
  u8 = 7,
  i32 = 8,
  i64 = 9,
  f8_e4m3 = 10,
  f8_e5m2 = 11,
};

/// The size of one element in bits, or 0 for a value that is no DType.
constexpr int size_in_bits(DType dtype) noexcept {
  switch (dtype) {
    case DType::f8_e4m3:
    case DType::f8_e5m2:
    case DType::i8:
    case DType::u8: return 8;
    case DType::f16:
    case DType::bf16: return 16;
    case DType::f32:
    case DType::i32: return 32;
    case DType::f64:
    case DType::c64:
    case DType::i64: return 64;
    case DType::c128: return 128;
  }
  return 0;
}

/// The enumerator's name, such as "bf16".
GEMMET_API std::string_view to_string(DType dtype) noexcept;

/// The DType of the element type T. Specialise it for a type of your own:
///
///     template <> inline constexpr gemmet::DType gemmet::dtype_of<MyHalf> = gemmet::DType::f16;
template <class T>
inline constexpr std::nullptr_t dtype_of = nullptr;

// clang-format off
template <> inline constexpr DType dtype_of<__half> = DType::f16;
template <> inline constexpr DType dtype_of<__nv_bfloat16> = DType::bf16;
template <> inline constexpr DType dtype_of<__nv_fp8_e4m3> = DType::f8_e4m3;
template <> inline constexpr DType dtype_of<__nv_fp8_e5m2> = DType::f8_e5m2;
template <> inline constexpr DType dtype_of<float> = DType::f32;
template <> inline constexpr DType dtype_of<double> = DType::f64;
template <> inline constexpr DType dtype_of<std::complex<float>> = DType::c64;
template <> inline constexpr DType dtype_of<std::complex<double>> = DType::c128;
template <> inline constexpr DType dtype_of<std::int8_t> = DType::i8;
template <> inline constexpr DType dtype_of<std::uint8_t> = DType::u8;
template <> inline constexpr DType dtype_of<std::byte> = DType::u8;
template <> inline constexpr DType dtype_of<std::int32_t> = DType::i32;
template <> inline constexpr DType dtype_of<std::int64_t> = DType::i64;
#if defined(__FLT16_MAX__) && !defined(__CUDACC__)
template <> inline constexpr DType dtype_of<_Float16> = DType::f16;
#endif
// clang-format on

}  // namespace gemmet
