#pragma once

// The element types that the CPU computes on.

#include <fmt/core.h>

#include <complex>
#include <gemmet/error.hpp>
#include <gemmet/float16.hpp>

#include "core/inline.hpp"

namespace gemmet::detail::cpu {

template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T>
constexpr bool is_real = std::is_floating_point_v<Wide<T>>;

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

/// alpha or beta as an accumulator's type. A real one takes the real part.
template <class T>
GEMMET_INLINE T scalar_as(std::complex<double> value) {
  if constexpr (is_real<T>) {
    return static_cast<T>(value.real());
  } else {
    return static_cast<T>(value);
  }
}

template <bool Conjugate, class T>
GEMMET_INLINE T conjugated_if(T value) {
  if constexpr (Conjugate && !is_real<T>) value = std::conj(value);
  return value;
}

/// The textbook product, as BLAS has it. The standard's calls a library to recover infinities.
template <class T>
GEMMET_INLINE T times(T x, T y) {
  if constexpr (is_real<T>) {
    return x * y;
  } else {
    return {(x.real() * y.real()) - (x.imag() * y.imag()),
            (x.real() * y.imag()) + (x.imag() * y.real())};
  }
}

}  // namespace gemmet::detail::cpu
