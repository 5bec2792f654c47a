#pragma once

// Level 1's reductions, shared by the CPU's loops and the GPU's kernels. C++17, for nvcc.
// Each is an accumulator: `add` takes elements in increasing order of index, and `merge` combines
// two partial results.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/inline.hpp"

namespace gemmet::detail {

enum class Routine : std::uint8_t { asum, nrm2, iamax, dot, axpy, scal, swap, copy };

constexpr bool is_reduction(Routine routine) { return routine <= Routine::dot; }

/// A real number leaves its imaginary part 0.
template <class Real>
struct Parts {
  Real real = 0;
  Real imaginary = 0;
};

template <bool IsComplex, class Real>
GEMMET_INLINE Real magnitude(Parts<Real> x) {
  return IsComplex ? std::abs(x.real) + std::abs(x.imaginary) : std::abs(x.real);
}

template <class Real, bool IsComplex>
struct AbsoluteSum {
  GEMMET_INLINE void add(Parts<Real> x, Parts<Real> /*y*/, std::int64_t /*index*/) {
    sum += magnitude<IsComplex>(x);
  }
  GEMMET_INLINE void merge(const AbsoluteSum& other) { sum += other.sum; }
  GEMMET_INLINE Parts<double> result() const { return {sum}; }
  Real sum = 0;
};

template <class Real, bool IsComplex>
struct InnerProduct {
  GEMMET_INLINE void add(Parts<Real> x, Parts<Real> y, std::int64_t /*index*/) {
    sums[0] += x.real * y.real;
    if constexpr (IsComplex) {
      sums[0] -= x.imaginary * y.imaginary;
      sums[1] += (x.real * y.imaginary) + (x.imaginary * y.real);
    }
  }
  GEMMET_INLINE void merge(const InnerProduct& other) {
    sums[0] += other.sums[0];
    if constexpr (IsComplex) sums[1] += other.sums[1];
  }
  GEMMET_INLINE Parts<double> result() const {
    return {sums[0], IsComplex ? sums[IsComplex ? 1 : 0] : 0};
  }
  Real sums[IsComplex ? 2 : 1] = {};
};

/// A double holds the square of any float.
template <class Real, bool IsComplex>
struct Norm {
  GEMMET_INLINE void add(Parts<Real> x, Parts<Real> /*y*/, std::int64_t /*index*/) {
    squares += static_cast<double>(x.real) * x.real;
    if constexpr (IsComplex) squares += static_cast<double>(x.imaginary) * x.imaginary;
  }
  GEMMET_INLINE void merge(const Norm& other) { squares += other.squares; }
  GEMMET_INLINE Parts<double> result() const { return {std::sqrt(squares)}; }
  double squares = 0;
};

/// Blue's algorithm: very small and very large doubles are scaled, and summed separately.
template <bool IsComplex>
struct Norm<double, IsComplex> {
  GEMMET_INLINE void add_part(double part) {
    const double size = std::abs(part);
    const bool is_small = size < 0x1p-511;
    const bool is_large = size > 0x1p486;
    const double scaled = size * (is_small ? 0x1p537 : 1) * (is_large ? 0x1p-538 : 1);
    const double square = scaled * scaled;
    small += is_small ? square : 0;
    large += is_large ? square : 0;
    medium += is_small || is_large ? 0 : square;
  }
  GEMMET_INLINE void add(Parts<double> x, Parts<double> /*y*/, std::int64_t /*index*/) {
    add_part(x.real);
    if constexpr (IsComplex) add_part(x.imaginary);
  }
  GEMMET_INLINE void merge(const Norm& other) {
    small += other.small;
    medium += other.medium;
    large += other.large;
  }
  GEMMET_INLINE Parts<double> result() const {
    if (large > 0) return {std::sqrt(large + (medium * 0x1p-538 * 0x1p-538)) * 0x1p538};
    if (small == 0) return {std::sqrt(medium)};
    return {::hypot(std::sqrt(medium), std::sqrt(small) * 0x1p-537)};
  }
  double small = 0;
  double medium = 0;
  double large = 0;
};

/// Magnitudes are compared as integers, which keeps their order and puts NaN above infinity.
template <class Real, bool IsComplex>
struct Largest {
  using Bits = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;

  GEMMET_INLINE void add(Parts<Real> x, Parts<Real> /*y*/, std::int64_t at) {
    constexpr auto all = static_cast<Bits>(sizeof(Real) == 4 ? INT32_MAX : INT64_MAX);
    const Real size = magnitude<IsComplex>(x);
    Bits own = 0;
    memcpy(&own, &size, sizeof own);
    own = std::isnan(size) ? all : own;
    index = own > bits ? at : index;
    bits = own > bits ? own : bits;
  }
  GEMMET_INLINE void merge(const Largest& other) {
    const std::int64_t earlier = other.index < index ? other.index : index;
    const std::int64_t unless_equal = other.bits > bits ? other.index : index;
    index = other.bits == bits ? earlier : unless_equal;
    bits = other.bits > bits ? other.bits : bits;
  }
  GEMMET_INLINE std::int64_t result() const { return index; }
  Bits bits = -1;
  /// Explicit padding, as warp shuffles move an accumulator word by word.
  Bits unused = 0;
  std::int64_t index = -1;
};

template <Routine Which, class Real, bool IsComplex>
using Reduction = std::conditional_t<
    Which == Routine::asum, AbsoluteSum<Real, IsComplex>,
    std::conditional_t<Which == Routine::nrm2, Norm<Real, IsComplex>,
                       std::conditional_t<Which == Routine::dot, InnerProduct<Real, IsComplex>,
                                          Largest<Real, IsComplex>>>>;

}  // namespace gemmet::detail
