#pragma once

// The arithmetic of softmax and the row norms, for the CPU and the GPU. C++17, for nvcc.
//
// A row takes two reductions and an output pass. Partial results may be combined in any order.
//
//   step              softmax                  layer_norm and rms_norm
//   `reduce_first`    max(x)                   an approximate mean, and max(|x|)
//   `term`            exp(x - max)             x - that mean, scaled by a power of two
//   `reduce_second`   the terms' sum           the terms' sum and sum of squares
//   `result`          term / sum               (term - its mean) / sqrt(variance + epsilon)

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <gemmet/causal.hpp>
#include <type_traits>

#include "core/exponentials.hpp"
#include "core/inline.hpp"

namespace gemmet::detail {

/// How many leading entries of a row are unmasked. `given` is its length before any causal mask.
GEMMET_INLINE std::int64_t unmasked_length(std::int64_t size, std::int64_t given, Causal causal,
                                           std::int64_t query, std::int64_t queries) {
  std::int64_t length = given < size ? given : size;
  if (length < 0) return 0;
  if (causal == Causal::top_left && query < length) length = query + 1;
  if (causal == Causal::bottom_right) length -= queries - 1 - query;
  return length < 0 ? 0 : length;
}

/// A maximum that ignores NaN, which the second reduction propagates anyway.
template <class Real>
GEMMET_INLINE Real larger(Real maximum, Real value) {
#ifdef __CUDA_ARCH__
  return fmax(maximum, value);
#else
  return value > maximum ? value : maximum;
#endif
}

/// exp, of an exponent that is not positive. `IsApproximate` is enough for a 16-bit result.
template <bool IsApproximate, class Real>
GEMMET_INLINE Real nonpositive_exp(Real exponent) {
#ifdef __CUDA_ARCH__
  if constexpr (IsApproximate) {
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

/// The run-time values that all rows share.
template <class Real>
struct RowSettings {
  /// Softmax's. For a norm, the power of two that the caller multiplies the row's elements by.
  Real scale = 1;
  Real epsilon = 0;
  Real root_of_epsilon = 0;
  Real inverse_length = 0;
};

/// Softmax's scale as two factors. A row's maximum is subtracted between them, which is exact for
/// close values, however large they are.
template <class Real>
struct SoftmaxScale {
  // Halving keeps a difference from overflowing where a small scale would bring it back in range.
  GEMMET_INLINE explicit SoftmaxScale(Real scale)
      : before((scale < 0 ? Real{-1} : Real{1}) * (std::abs(scale) < 1 ? Real{0.5} : Real{1})),
        after(std::abs(scale) < 1 ? 2 * std::abs(scale) : std::abs(scale)) {}

  /// `maximum` is the largest of the row's `before * x`.
  GEMMET_INLINE Real exponent(Real x, Real maximum) const {
    return ((before * x) - maximum) * after;
  }

  Real before;
  Real after;
};

template <class Real, bool IsLog, bool IsApproximate>
class SoftmaxRow {
 public:
  static constexpr bool is_norm = false;

  GEMMET_INLINE SoftmaxRow(const RowSettings<Real>& settings, Real /*first*/)
      : scale_(settings.scale) {}

  GEMMET_INLINE static Real masked() { return IsLog ? static_cast<Real>(-INFINITY) : Real{0}; }

  GEMMET_INLINE void reduce_first(Real x, Real& /*sum*/, Real& maximum) const {
    maximum = larger(maximum, scale_.before * x);
  }
  GEMMET_INLINE void end_survey(Real /*sum*/, Real maximum) { max_ = maximum; }

  GEMMET_INLINE Real term(Real x) const {
    const Real exponent = scale_.exponent(x, max_);
    return IsLog ? exponent : nonpositive_exp<IsApproximate>(exponent);
  }
  GEMMET_INLINE static void reduce_second(Real term, Real& first, Real& /*second*/) {
    first += IsLog ? nonpositive_exp<IsApproximate>(term) : term;
  }
  GEMMET_INLINE void end_tally(Real first, Real /*second*/) {
    normaliser_ = IsLog ? std::log(first) : 1 / first;
  }

  GEMMET_INLINE Real result(Real term) const {
    return IsLog ? term - normaliser_ : term * normaliser_;
  }

 private:
  SoftmaxScale<Real> scale_;
  Real max_ = 0;
  Real normaliser_ = 0;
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

/// The corrected two-pass variance. Terms are deviations from an approximate mean, which avoids
/// cancellation when the mean is large. They are scaled by a power of two near 1 / max(|x|), so
/// that their squares neither overflow nor underflow.
template <class Real, bool IsCentred>
class NormRow {
 public:
  static constexpr bool is_norm = true;
  static constexpr bool is_centred = IsCentred;

  /// Summing differences from the row's `first` element finds a constant row's mean exactly.
  GEMMET_INLINE NormRow(const RowSettings<Real>& settings, Real first)
      : epsilon_(settings.epsilon),
        least_maximum_(settings.root_of_epsilon),
        inverse_length_(settings.inverse_length),
        centre_(first * quarter),
        input_unit_(settings.scale) {}

  GEMMET_INLINE void reduce_first(Real x, Real& sum, Real& maximum) const {
    if constexpr (IsCentred) sum += ((x * quarter) - centre_) * inverse_length_;
    maximum = larger(maximum, std::abs(x));
  }
  GEMMET_INLINE void end_survey(Real sum, Real maximum) {
    prescale_ = unit_for(larger(least_maximum_, maximum));
    centre_ = (centre_ + sum) * prescale_ * 4;
  }

  GEMMET_INLINE Real term(Real x) const {
    return IsCentred ? (x * prescale_) - centre_ : x * prescale_;
  }
  GEMMET_INLINE static void reduce_second(Real term, Real& first, Real& second) {
    if constexpr (IsCentred) first += term;
    second += term * term;
  }
  GEMMET_INLINE void end_tally(Real first, Real second) {
    offset_ = first * inverse_length_;
    const Real least = epsilon_ * total_scale() * total_scale();
    // A constant row has only epsilon, which may underflow once it is scaled.
    is_constant_ = second == 0 && least < Real{0.5};
    factor_ = inverse_root(is_constant_ ? epsilon_
                                        : (second * inverse_length_) - (offset_ * offset_) + least);
  }

  GEMMET_INLINE Real result(Real term) const {
    return IsCentred ? (term * factor_) - (offset_ * factor_) : term * factor_;
  }
  GEMMET_INLINE Real mean() const { return (centre_ + offset_) / total_scale(); }
  GEMMET_INLINE Real inverse_deviation() const {
    return is_constant_ ? factor_ : factor_ * total_scale();
  }
  /// False for a row that holds an infinity or a NaN.
  GEMMET_INLINE bool is_finite() const { return factor_ > 0; }

 private:
  GEMMET_INLINE Real total_scale() const { return prescale_ * input_unit_; }

  /// Differences are scaled by this, so that they cannot overflow.
  static constexpr Real quarter = 0.25;
  Real epsilon_;
  Real least_maximum_;
  Real inverse_length_;
  Real centre_;
  Real input_unit_;
  Real prescale_ = 1;
  Real offset_ = 0;
  Real factor_ = 0;
  bool is_constant_ = false;
};

/// What a normalised value is multiplied by before its scale. A bias is then added to twice the
/// product, in an FMA, so the product overflows only where the result does.
GEMMET_INLINE float share_before_bias(bool has_bias) { return has_bias ? 0.5F : 1; }

/// batch_norm's out is (x * prescale - mean * prescale) * factor + bias, in one FMA. The prescale
/// is a power of two that keeps the difference and the factor in range.
template <class Real>
struct ChannelScaling {
  /// Whether a prescale of 1 will do.
  GEMMET_INLINE static bool is_plain(Real mean, Real scale, Real factor) {
    return (std::abs(mean) <= static_cast<Real>(0x1p100)) & (std::abs(factor) <= largest) &
           ((std::abs(factor) >= least) | (scale == 0));
  }

  /// `over_deviation(scale)` is scale / sqrt(variance + epsilon).
  template <class Divide>
  GEMMET_INLINE static ChannelScaling of(Real mean, Real scale, const Divide& over_deviation) {
    const Real factor = over_deviation(scale);
    if (is_plain(mean, scale, factor)) return {1, factor};
    if (std::abs(factor) < least && std::abs(scale) < 1) {
      return {down, over_deviation(scale / down)};
    }
    if (!std::isfinite(scale) || !std::isfinite(over_deviation(Real{1}))) return {1, factor};
    if (std::isinf(factor) && std::isfinite(mean * up)) return {up, over_deviation(scale / up)};
    // From a mean this large, any difference but 0 overflows by the largest factor too.
    return {0.5, std::isinf(2 * factor) ? std::copysign(largest, factor) : 2 * factor};
  }

  Real prescale;
  Real factor;

 private:
  static constexpr bool is_f32 = sizeof(Real) == 4;
  static constexpr auto least = static_cast<Real>(is_f32 ? FLT_MIN : DBL_MIN);
  static constexpr auto largest = static_cast<Real>(is_f32 ? FLT_MAX : DBL_MAX);
  /// They bring any quotient of finite numbers back between those.
  static constexpr auto down = static_cast<Real>(is_f32 ? 0x1p-90 : 0x1p-570);
  static constexpr auto up = static_cast<Real>(is_f32 ? 0x1p80 : 0x1p540);
};

}  // namespace gemmet::detail
