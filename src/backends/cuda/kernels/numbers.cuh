#pragma once

// The element types that kernels compute on.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "backends/cuda/kernels/formula.hpp"
#include "core/activation_math.hpp"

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

/// The type that sums of T are kept in.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

template <class T>
constexpr bool is_real = std::is_floating_point_v<Wide<T>>;

template <class T>
__device__ __forceinline__ T conjugated_if(bool conjugate, T value) {
  if constexpr (!is_real<T>) value.imaginary = conjugate ? -value.imaginary : value.imaginary;
  return value;
}

template <class T>
__device__ __forceinline__ Wide<T> widened(T value, bool conjugate) {
  return conjugated_if(conjugate, static_cast<Wide<T>>(value));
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

/// Completes the formula for `Count` results. `load(pick)` gives the matching elements of the
/// operand that `pick` takes from an Each. An operand that does not count is not loaded.
template <bool IsRough = false, int Count, class T, class Load>
__device__ __forceinline__ void apply_formula(const Formula& formula, T (&values)[Count],
                                              Load load) {
  const T alpha = value_of<T>(formula.alpha);
  const T beta = value_of<T>(formula.beta);
  if (formula.data.a != nullptr && !equals(alpha, 1)) {
#pragma unroll
    for (T& value : values) value = alpha * value;
  }
  const auto add = [&](const auto& terms, bool conjugate, const T* factor) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const T term = widened(terms.values[i], conjugate);
      values[i] += factor != nullptr ? *factor * term : term;
    }
  };
  if (!equals(beta, 0)) {
    add(load([](const auto& each) { return each.out; }), formula.conjugate.out, &beta);
  }
  if (formula.data.bias != nullptr) {
    add(load([](const auto& each) { return each.bias; }), formula.conjugate.bias, nullptr);
  }
  if (formula.data.residual != nullptr) {
    add(load([](const auto& each) { return each.residual; }), formula.conjugate.residual, nullptr);
  }
  if constexpr (is_real<T>) {
    activate_all<IsRough>(formula.activation, static_cast<T>(formula.parameter), values, Count,
                          values);
  } else {
#pragma unroll
    for (T& value : values) value = conjugated_if(formula.conjugate.out, value);
  }
}

/// An element of an operand that has x's dtype T, or its accumulator's.
template <class T>
__device__ __forceinline__ Wide<T> load_real(const void* data, std::int64_t at, bool is_wide) {
  if (sizeof(T) == 2 && is_wide) return static_cast<const Wide<T>*>(data)[at];
  return static_cast<Wide<T>>(static_cast<const T*>(data)[at]);
}

/// `pick(T{})`, for a real dtype.
template <class Pick>
auto with_real_type(DType dtype, const Pick& pick) -> decltype(pick(float{})) {
  switch (dtype) {
    case DType::f16: return pick(__half{});
    case DType::bf16: return pick(__nv_bfloat16{});
    case DType::f32: return pick(float{});
    case DType::f64: return pick(double{});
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

/// `Pick::of<Narrow, Other>()`, where `other` is `narrow` or its accumulator. Null for other pairs.
template <class Pick>
auto with_types(DType narrow, DType other) -> decltype(Pick::template of<float, float>()) {
  if (narrow == DType::f16 && other == DType::f32) return Pick::template of<__half, float>();
  if (narrow == DType::bf16 && other == DType::f32) {
    return Pick::template of<__nv_bfloat16, float>();
  }
  if (narrow != other) return {};
  switch (narrow) {
    case DType::f16: return Pick::template of<__half, __half>();
    case DType::bf16: return Pick::template of<__nv_bfloat16, __nv_bfloat16>();
    case DType::f32: return Pick::template of<float, float>();
    case DType::f64: return Pick::template of<double, double>();
    case DType::c64: return Pick::template of<Complex<float>, Complex<float>>();
    case DType::c128: return Pick::template of<Complex<double>, Complex<double>>();
    default: return {};
  }
}

}  // namespace gemmet::detail::cuda::kernels
