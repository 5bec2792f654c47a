#pragma once

// The element types that the CPU computes on.

#include <complex>

#include "core/element_types.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cpu {

/// The type that arithmetic on T is done in.
template <class T>
using Accumulator = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T>
constexpr bool is_real = std::is_floating_point_v<Accumulator<T>>;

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

/// The textbook product, as BLAS has it. std::complex's calls libgcc to recover infinities.
template <class T>
GEMMET_INLINE T times(T x, T y) {
  if constexpr (is_real<T>) {
    return x * y;
  } else {
    return {(x.real() * y.real()) - (x.imag() * y.imag()),
            (x.real() * y.imag()) + (x.imag() * y.real())};
  }
}

/// `visit(T{})`, for f32, f64, c64 or c128.
template <class Visit>
auto with_blas_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
    case DType::c64: return visit(std::complex<float>{});
    default: return visit(std::complex<double>{});
  }
}

}  // namespace gemmet::detail::cpu
