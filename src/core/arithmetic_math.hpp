#pragma once

// Element-wise arithmetic, shared by the CPU's loops and the GPU's kernels. C++17, for nvcc.
// T is float, double, a Parts of one of those, int32_t or int64_t.

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/exponentials.hpp"
#include "core/inline.hpp"
#include "core/reductions.hpp"

namespace gemmet::detail {

enum class Arithmetic : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  exp,
  log,
  sqrt,
  rsqrt,
};

GEMMET_INLINE constexpr bool is_unary(Arithmetic operation) { return operation >= Arithmetic::exp; }

template <class Real>
GEMMET_INLINE Real full_range_exp(Real x) {
  return std::exp(x);
}

template <class Real>
GEMMET_INLINE Real logarithm(Real x) {
  return std::log(x);
}

#ifndef __CUDACC__

// The library's forms would keep the CPU's loops from being vectorised.

GEMMET_INLINE float full_range_exp(float x) {
  // Near overflow and among the subnormals, `exponential` takes x / 2 and the result is squared.
  const bool is_far = std::abs(x) > 87;
  const float clamped = std::abs(x) > 120 ? std::copysign(120.0F, x) : x;
  const float root = exponential(is_far ? 0.5F * clamped : x);
  return root * (is_far ? root : 1.0F);
}

GEMMET_INLINE float logarithm(float x) {
  // x = 2^k (1 + f), with 1 + f within a factor of sqrt(2) of 1.
  const bool is_subnormal = x < FLT_MIN;
  const float normal = x * (is_subnormal ? 0x1p23F : 1.0F);
  std::uint32_t bits = 0;
  std::memcpy(&bits, &normal, sizeof bits);
  constexpr std::uint32_t root_of_half = 0x3f3504f3;
  const std::uint32_t exponent = (bits - root_of_half) & 0xff800000U;
  const float k = (static_cast<float>(static_cast<std::int32_t>(exponent)) * 0x1p-23F) -
                  (is_subnormal ? 23.0F : 0.0F);
  bits -= exponent;
  float f = 0;
  std::memcpy(&f, &bits, sizeof f);
  f -= 1;
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f, which keeps the leading term exact.
  const float s = f / (2 + f);
  const float series = s * s * polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const float result = (k * 0.693359375F) + ((f - (s * (f - series))) - (k * 2.12194440e-4F));
  const float of_positive = x < INFINITY ? result : x;
  const float of_others = x == 0 ? -INFINITY : NAN;
  return x <= 0 ? of_others : of_positive;
}

#endif

template <class Real>
GEMMET_INLINE Real reciprocal_root(Real x) {
#ifdef __CUDA_ARCH__
  return ::rsqrt(x);
#else
  return 1 / std::sqrt(x);
#endif
}

/// The power of two that moves a complex number away from overflow and from the subnormals.
template <class Real>
GEMMET_INLINE Real safe_scale(Parts<Real> x) {
  constexpr bool is_single = sizeof(Real) == 4;
  constexpr auto huge = static_cast<Real>(is_single ? 0x1p126 : 0x1p1022);
  constexpr auto tiny = static_cast<Real>(is_single ? 0x1p-100 : 0x1p-960);
  constexpr auto lift = static_cast<Real>(is_single ? 0x1p50 : 0x1p110);
  const Real size = std::abs(x.real) + std::abs(x.imaginary);
  const Real if_not_huge = size < tiny ? lift : Real{1};
  return size > huge ? Real{0.25} : if_not_huge;
}

/// Smith's algorithm, on operands that were scaled so that no step over- or underflows.
template <class Real>
GEMMET_INLINE Parts<Real> quotient(Parts<Real> a, Parts<Real> b) {
  if (b.real == 0 && b.imaginary == 0) {
    return {a.real / std::abs(b.real), a.imaginary / std::abs(b.real)};
  }
  const Real a_scale = safe_scale(a);
  const Real b_scale = safe_scale(b);
  a = {a.real * a_scale, a.imaginary * a_scale};
  b = {b.real * b_scale, b.imaginary * b_scale};
  if (std::abs(b.real) < std::abs(b.imaginary)) {
    // Multiplying both by -i makes the larger part the real one.
    a = {a.imaginary, -a.real};
    b = {b.imaginary, -b.real};
  }
  const Real ratio = b.imaginary / b.real;
  const Real divisor = b.real + (b.imaginary * ratio);
  const Real scale = a_scale == b_scale ? Real{1} : b_scale / a_scale;
  return {(a.real + (a.imaginary * ratio)) / divisor * scale,
          (a.imaginary - (a.real * ratio)) / divisor * scale};
}

template <Arithmetic Operation, class Real>
GEMMET_INLINE Parts<Real> calculate_complex(Parts<Real> a, Parts<Real> b) {
  if constexpr (Operation == Arithmetic::add) {
    return {a.real + b.real, a.imaginary + b.imaginary};
  } else if constexpr (Operation == Arithmetic::subtract) {
    return {a.real - b.real, a.imaginary - b.imaginary};
  } else if constexpr (Operation == Arithmetic::multiply) {
    return {(a.real * b.real) - (a.imaginary * b.imaginary),
            (a.real * b.imaginary) + (a.imaginary * b.real)};
  } else {
    return quotient(a, b);
  }
}

template <Arithmetic Operation, class Integer>
GEMMET_INLINE Integer calculate_integer(Integer a, Integer b) {
  // Unsigned arithmetic wraps, where signed overflow would be undefined.
  const auto x = static_cast<std::make_unsigned_t<Integer>>(a);
  const auto y = static_cast<std::make_unsigned_t<Integer>>(b);
  if constexpr (Operation == Arithmetic::add) {
    return static_cast<Integer>(x + y);
  } else if constexpr (Operation == Arithmetic::subtract) {
    return static_cast<Integer>(x - y);
  } else if constexpr (Operation == Arithmetic::multiply) {
    return static_cast<Integer>(x * y);
  } else if constexpr (Operation == Arithmetic::divide) {
    // A division of magnitudes cannot trap, and a GPU does it in 32 bits where both fit.
    const auto magnitude = b == 0 ? 0 : (a < 0 ? 0 - x : x) / (b < 0 ? 0 - y : y);
    return static_cast<Integer>((a < 0) != (b < 0) ? 0 - magnitude : magnitude);
  } else {
    return (a > b) == (Operation == Arithmetic::maximum) ? a : b;
  }
}

template <Arithmetic Operation, class Real>
GEMMET_INLINE Real calculate_real(Real a, [[maybe_unused]] Real b) {
  if constexpr (Operation == Arithmetic::add) {
    return a + b;
  } else if constexpr (Operation == Arithmetic::subtract) {
    return a - b;
  } else if constexpr (Operation == Arithmetic::multiply) {
    return a * b;
  } else if constexpr (Operation == Arithmetic::divide) {
    return a / b;
  } else if constexpr (Operation == Arithmetic::maximum || Operation == Arithmetic::minimum) {
    // Of two equal numbers, a's sign tells +0 from -0. A NaN in b fails every comparison.
    const Real lead = a == b ? std::copysign(Real{1}, a) : a;
    const Real other = a == b ? Real{0} : b;
    const Real chosen = (Operation == Arithmetic::maximum ? lead > other : lead < other) ? a : b;
    return std::isnan(a) ? a : chosen;
  } else if constexpr (Operation == Arithmetic::exp) {
    return full_range_exp(a);
  } else if constexpr (Operation == Arithmetic::log) {
    return logarithm(a);
  } else if constexpr (Operation == Arithmetic::sqrt) {
    return std::sqrt(a);
  } else {
    return reciprocal_root(a);
  }
}

/// Does nothing for an operation that T lacks.
template <Arithmetic Operation, class T>
GEMMET_INLINE void calculate_each([[maybe_unused]] const T* a, [[maybe_unused]] const T* b,
                                  int count, [[maybe_unused]] T* results) {
  for (int i = 0; i < count; ++i) {
    if constexpr (std::is_floating_point_v<T>) {
      results[i] = calculate_real<Operation>(a[i], b[i]);
    } else if constexpr (std::is_integral_v<T> && Operation <= Arithmetic::minimum) {
      results[i] = calculate_integer<Operation>(a[i], b[i]);
    } else if constexpr (Operation <= Arithmetic::divide) {
      results[i] = calculate_complex<Operation>(a[i], b[i]);
    }
  }
}

/// Chooses the operation once, outside the loop, so that the loop can be unrolled or vectorised.
/// `results` may be a or b. A unary operation ignores b, which must still be readable.
template <class T>
GEMMET_INLINE void calculate_all(Arithmetic operation, const T* a, const T* b, int count,
                                 T* results) {
  using Name = Arithmetic;
  switch (operation) {
    case Name::add: return calculate_each<Name::add>(a, b, count, results);
    case Name::subtract: return calculate_each<Name::subtract>(a, b, count, results);
    case Name::multiply: return calculate_each<Name::multiply>(a, b, count, results);
    case Name::divide: return calculate_each<Name::divide>(a, b, count, results);
    case Name::maximum: return calculate_each<Name::maximum>(a, b, count, results);
    case Name::minimum: return calculate_each<Name::minimum>(a, b, count, results);
    case Name::exp: return calculate_each<Name::exp>(a, b, count, results);
    case Name::log: return calculate_each<Name::log>(a, b, count, results);
    case Name::sqrt: return calculate_each<Name::sqrt>(a, b, count, results);
    case Name::rsqrt: return calculate_each<Name::rsqrt>(a, b, count, results);
  }
}

}  // namespace gemmet::detail
