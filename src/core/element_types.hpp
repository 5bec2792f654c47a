#pragma once

// The host's element type for each dtype.

#include <fmt/core.h>

#include <complex>
#include <gemmet/error.hpp>
#include <gemmet/float16.hpp>
#include <gemmet/float8.hpp>

#include "core/conversion.hpp"

namespace gemmet::detail {

/// Calls `visit.operator()<T>()` with the element type of a floating-point dtype.
template <class Visit>
auto with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::f16: return visit.template operator()<Float16>();
    case DType::bf16: return visit.template operator()<BFloat16>();
    case DType::f32: return visit.template operator()<float>();
    case DType::f64: return visit.template operator()<double>();
    case DType::c64: return visit.template operator()<std::complex<float>>();
    case DType::c128: return visit.template operator()<std::complex<double>>();
    default: throw Unsupported(fmt::format("there is no arithmetic on {}", to_string(dtype)));
  }
}

template <class Visit>
auto with_any_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::i8: return visit.template operator()<std::int8_t>();
    case DType::u8: return visit.template operator()<std::uint8_t>();
    case DType::i32: return visit.template operator()<std::int32_t>();
    case DType::i64: return visit.template operator()<std::int64_t>();
    case DType::f8_e4m3: return visit.template operator()<Float8E4M3>();
    case DType::f8_e5m2: return visit.template operator()<Float8E5M2>();
    default: return with_type(dtype, visit);
  }
}

/// `converted`, with std::complex on either side too.
template <class To, class From>
GEMMET_INLINE To converted_on_host(From value) {
  if constexpr (requires { typename To::value_type; }) {
    using Part = typename To::value_type;
    if constexpr (std::is_arithmetic_v<From>) {
      return {converted<Part>(value), 0};
    } else {
      return {converted<Part>(value.real()), converted<Part>(value.imag())};
    }
  } else if constexpr (std::is_arithmetic_v<From>) {
    return converted<To>(value);
  } else {
    return converted<To>(value.real());
  }
}

}  // namespace gemmet::detail
