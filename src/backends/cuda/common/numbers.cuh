#pragma once

// The element types that kernels compute on.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "backends/cuda/common/epilogue.hpp"

namespace gemmet::detail::cuda::kernels {

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real real;
  Real imaginary;

  __device__ Complex& operator+=(Complex other) {
    real += other.real;
    imaginary += other.imaginary;
    return *this;
  }
  __device__ friend Complex operator*(Complex x, Complex y) {
    return {(x.real * y.real) - (x.imaginary * y.imaginary),
            (x.real * y.imaginary) + (x.imaginary * y.real)};
  }
};

/// The type that T is accumulated in.
template <class T>
using Accumulator = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T>
constexpr bool is_real = std::is_floating_point_v<Accumulator<T>>;

template <class T>
__device__ __forceinline__ T conjugated_if(bool conjugate, T value) {
  if constexpr (!is_real<T>) value.imaginary = conjugate ? -value.imaginary : value.imaginary;
  return value;
}

template <class T>
__device__ __forceinline__ Accumulator<T> widened(T value, bool conjugate) {
  return conjugated_if(conjugate, static_cast<Accumulator<T>>(value));
}

template <class T>
__device__ __forceinline__ bool equals(T value, float number) {
  if constexpr (is_real<T>) {
    return value == number;
  } else {
    return value.real == number && value.imaginary == 0;
  }
}

template <class T>
__device__ __forceinline__ T value_of(const Factor& factor) {
  double real = factor.real;
  double imaginary = factor.imaginary;
  if (const void* const address = factor.address) {
    const bool is_single = factor.dtype == DType::f32 || factor.dtype == DType::c64;
    const auto part = [&](int index) -> double {
      return is_single ? static_cast<const float*>(address)[index]
                       : static_cast<const double*>(address)[index];
    };
    if (factor.dtype == DType::f16) {
      real = static_cast<float>(*static_cast<const __half*>(address));
    } else if (factor.dtype == DType::bf16) {
      real = static_cast<float>(*static_cast<const __nv_bfloat16*>(address));
    } else {
      real = part(0);
      if (factor.dtype == DType::c64 || factor.dtype == DType::c128) imaginary = part(1);
    }
  }
  if constexpr (is_real<T>) {
    return static_cast<T>(real);
  } else {
    using Real = decltype(T::real);
    return conjugated_if(factor.conjugate,
                         T{static_cast<Real>(real), static_cast<Real>(imaginary)});
  }
}

/// An element of an operand that has the type T, or Accumulator<T> if `is_wide`.
template <class T>
__device__ __forceinline__ Accumulator<T> load_real(const void* data, std::int64_t at,
                                                    bool is_wide) {
  if (sizeof(T) == 2 && is_wide) return static_cast<const Accumulator<T>*>(data)[at];
  return static_cast<Accumulator<T>>(static_cast<const T*>(data)[at]);
}

/// `use(T{})`, for a real dtype. Null for the others.
template <class Use>
auto with_real_type(DType dtype, const Use& use) -> decltype(use(float{})) {
  switch (dtype) {
    case DType::f16: return use(__half{});
    case DType::bf16: return use(__nv_bfloat16{});
    case DType::f32: return use(float{});
    case DType::f64: return use(double{});
    default: return {};
  }
}

/// `use(T{})`, for f32, f64, c64 or c128.
template <class Use>
auto with_blas_type(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::f32: return use(float{});
    case DType::f64: return use(double{});
    case DType::c64: return use(Complex<float>{});
    default: return use(Complex<double>{});
  }
}

/// `Dispatch::of<Narrow, Other>()`, where `other` is `narrow` or its accumulator. Null for other
/// pairs.
template <class Dispatch>
auto with_types(DType narrow, DType other) -> decltype(Dispatch::template of<float, float>()) {
  if (narrow == DType::f16 && other == DType::f32) return Dispatch::template of<__half, float>();
  if (narrow == DType::bf16 && other == DType::f32) {
    return Dispatch::template of<__nv_bfloat16, float>();
  }
  if (narrow != other) return {};
  switch (narrow) {
    case DType::f16: return Dispatch::template of<__half, __half>();
    case DType::bf16: return Dispatch::template of<__nv_bfloat16, __nv_bfloat16>();
    case DType::f32: return Dispatch::template of<float, float>();
    case DType::f64: return Dispatch::template of<double, double>();
    case DType::c64: return Dispatch::template of<Complex<float>, Complex<float>>();
    case DType::c128: return Dispatch::template of<Complex<double>, Complex<double>>();
    default: return {};
  }
}

}  // namespace gemmet::detail::cuda::kernels
