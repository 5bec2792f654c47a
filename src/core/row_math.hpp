#pragma once

// The arithmetic of softmax and the row norms, for the CPU and the GPU. C++17, for nvcc.
//
// A row takes three passes. The survey finds a sum and a maximum. From those each element gives a
// term, and the terms are tallied in two sums. From those each term gives a result. The parts of a
// survey or a tally may be gathered in any order.

#include <cmath>
#include <cstdint>
#include <cstring>
#include <gemmet/causal.hpp>
#include <type_traits>

#include "core/exponentials.hpp"
#include "core/inline.hpp"

namespace gemmet::detail {

/// How many leading entries of a row count. `given` is its length before any causal mask.
GEMMET_INLINE std::int64_t unmasked_length(std::int64_t size, std::int64_t given, Causal causal,
                                           std::int64_t query, std::int64_t queries) {
  std::int64_t length = given < size ? given : size;
  if (length < 0) return 0;
  if (causal == Causal::top_left && query < length) length = query + 1;
  if (causal == Causal::bottom_right) length -= queries - 1 - query;
  return length < 0 ? 0 : length;
}

/// It passes over NaN, which the tally meets anyway.
template <class Real>
GEMMET_INLINE Real larger(Real top, Real value) {
#ifdef __CUDA_ARCH__
  return fmax(top, value);
#else
  return value > top ? value : top;
#endif
}

/// For an exponent that is not positive. `IsRough` is enough for a 16-bit result.
template <bool IsRough, class Real>
GEMMET_INLINE Real decay(Real exponent) {
#ifdef __CUDA_ARCH__
  if constexpr (IsRough) {
    // __expf would spend three more instructions on subnormal results.
    float power = exponent * 1.442695041F;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
  } else {
    return exp(exponent);
  }
#else
  return exponential(exponent);
#endif
}

template <class Real>
GEMMET_INLINE Real inverse_root(Real value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) return __frsqrt_rn(value);
  return 1 / sqrt(value);
#else
  return 1 / std::sqrt(value);
#endif
}

/// What a run sets for every row.
template <class Real>
struct RowSettings {
  Real scale;
  Real epsilon;
  Real root_of_epsilon;
  /// 1 / the elements of a row.
  Real share;
};

/// Softmax's scale as two factors. A row's maximum is subtracted between them, which is exact for
/// close values, however large they are.
template <class Real>
struct SoftmaxScale {
  // Halves keep a difference from overflowing where a small scale would bring it back in range.
  GEMMET_INLINE explicit SoftmaxScale(Real scale)
      : before((scale < 0 ? Real{-1} : Real{1}) * (std::abs(scale) < 1 ? Real{0.5} : Real{1})),
        after(std::abs(scale) < 1 ? 2 * std::abs(scale) : std::abs(scale)) {}

  /// `top` is the largest of the row's `before * x`.
  GEMMET_INLINE Real exponent(Real x, Real top) const { return ((before * x) - top) * after; }

  Real before;
  Real after;
};

template <class Real, bool IsLog, bool IsRough>
class SoftmaxRow {
 public:
  static constexpr bool is_norm = false;

  GEMMET_INLINE SoftmaxRow(const RowSettings<Real>& settings, Real /*first*/)
      : scale_(settings.scale) {}

  GEMMET_INLINE static Real masked() { return IsLog ? static_cast<Real>(-INFINITY) : Real{0}; }

  GEMMET_INLINE void survey(Real x, Real& /*sum*/, Real& top) const {
    top = larger(top, scale_.before * x);
  }
  GEMMET_INLINE void end_survey(Real /*sum*/, Real top) { top_ = top; }

  GEMMET_INLINE Real term(Real x) const {
    const Real exponent = scale_.exponent(x, top_);
    return IsLog ? exponent : decay<IsRough>(exponent);
  }
  GEMMET_INLINE static void tally(Real term, Real& first, Real& /*second*/) {
    first += IsLog ? decay<IsRough>(term) : term;
  }
  GEMMET_INLINE void end_tally(Real first, Real /*second*/) {
    last_step_ = IsLog ? std::log(first) : 1 / first;
  }

  GEMMET_INLINE Real result(Real term) const {
    return IsLog ? term - last_step_ : term * last_step_;
  }

 private:
  SoftmaxScale<Real> scale_;
  Real top_ = 0;
  Real last_step_ = 0;
};

/// The power of two that brings a number to between 1 and 2, or as near as a normal one can.
template <class Real>
GEMMET_INLINE Real unit_for(Real size) {
  using Bits = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  constexpr int fraction_bits = sizeof(Real) == 4 ? 23 : 52;
  constexpr Bits bias = sizeof(Real) == 4 ? 127 : 1023;
  Bits bits = 0;
  memcpy(&bits, &size, sizeof bits);
  const Bits exponent = (2 * bias) - ((bits >> fraction_bits) & ((2 * bias) + 1));
  bits = (exponent < 1 ? 1 : exponent) << fraction_bits;
  memcpy(&size, &bits, sizeof bits);
  return size;
}

/// Terms are deviations from a rough mean, so that a large mean does not swamp the variance, in a
/// unit near the row's largest value, so that their squares neither overflow nor vanish.
template <class Real, bool IsCentred>
class NormRow {
 public:
  static constexpr bool is_norm = true;
  static constexpr bool is_centred = IsCentred;

  /// Summing differences from the row's `first` element finds a constant row's mean exactly.
  GEMMET_INLINE NormRow(const RowSettings<Real>& settings, Real first)
      : epsilon_(settings.epsilon),
        least_top_(settings.root_of_epsilon),
        share_(settings.share),
        centre_(first * quarter) {}

  GEMMET_INLINE void survey(Real x, Real& sum, Real& top) const {
    if constexpr (IsCentred) sum += ((x * quarter) - centre_) * share_;
    top = larger(top, std::abs(x));
  }
  GEMMET_INLINE void end_survey(Real sum, Real top) {
    unit_ = unit_for(larger(least_top_, top));
    centre_ = (centre_ + sum) * unit_ * 4;
  }

  GEMMET_INLINE Real term(Real x) const { return IsCentred ? (x * unit_) - centre_ : x * unit_; }
  GEMMET_INLINE static void tally(Real term, Real& first, Real& second) {
    if constexpr (IsCentred) first += term;
    second += term * term;
  }
  GEMMET_INLINE void end_tally(Real first, Real second) {
    offset_ = first * share_;
    const Real least = epsilon_ * unit_ * unit_;
    // A constant row has only epsilon, which may be too small to show in the row's unit.
    is_flat_ = second == 0 && least < Real{0.5};
    factor_ = inverse_root(is_flat_ ? epsilon_ : (second * share_) - (offset_ * offset_) + least);
  }

  GEMMET_INLINE Real result(Real term) const {
    return IsCentred ? (term * factor_) - (offset_ * factor_) : term * factor_;
  }
  GEMMET_INLINE Real mean() const { return (centre_ + offset_) / unit_; }
  GEMMET_INLINE Real inverse_deviation() const { return is_flat_ ? factor_ : factor_ * unit_; }

 private:
  /// Quarters of differences cannot overflow.
  static constexpr Real quarter = 0.25;
  Real epsilon_;
  Real least_top_;
  Real share_;
  Real centre_;
  Real unit_ = 1;
  Real offset_ = 0;
  Real factor_ = 0;
  bool is_flat_ = false;
};

/// What batch_norm multiplies x and the mean by before it subtracts them, so that their difference
/// cannot overflow.
template <class Real>
GEMMET_INLINE Real unit_for_mean(Real mean) {
  return std::abs(mean) > static_cast<Real>(0x1p100) ? Real{0.5} : Real{1};
}

}  // namespace gemmet::detail
