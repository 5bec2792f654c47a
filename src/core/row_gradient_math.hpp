#pragma once

// The arithmetic of the row norms' gradients and of cross-entropy, for the CPU and the GPU. C++17,
// for nvcc. Each reduces a row to a few sums, in any order, and then rewrites it.

#include "core/row_math.hpp"

namespace gemmet::detail {

/// Over a row. A gradient here is dout * scale: that of the normalised value.
template <class Real>
struct alignas(16) NormSums {
  GEMMET_INLINE void add(Real term, Real gradient) {
    terms += term;
    squares += term * term;
    gradients += gradient;
    products += gradient * term;
  }
  GEMMET_INLINE void add(const NormSums& other) {
    terms += other.terms;
    squares += other.squares;
    gradients += other.gradients;
    products += other.products;
  }

  Real terms;
  Real squares;
  Real gradients;
  Real products;
};

/// The statistics come from the same reduction as the gradient's sums, so they cost no memory
/// traffic, and a large mean does not lose the digits that a stored one would.
///
/// Terms are x, scaled by a power of two and less a centre. Most rows need neither. For the others
/// `retries` moves them, until the squares are in range and the mean is within a deviation of 0.
template <class Real>
class NormGradientRow {
 public:
  /// The caller multiplies the row's elements by `unit`, a power of two.
  GEMMET_INLINE NormGradientRow(bool is_centred, Real unit, Real epsilon, Real inverse_length)
      : is_centred_(is_centred), unit_(unit), epsilon_(epsilon), inverse_length_(inverse_length) {}

  GEMMET_INLINE Real term(Real x) const { return (x * prescale_) - centre_; }

  /// Whether the terms have changed, and must be summed again.
  GEMMET_INLINE bool retries(const NormSums<Real>& sums) {
    const Real size = size_of(sums);
    const Real mean = mean_of(sums.terms);
    if (size > most && prescale_ > 1 / (step * step)) {
      prescale_ *= 1 / step;
      centre_ *= 1 / step;
    } else if (size < 1 / most && centre_ == 0 && prescale_ < step * step) {
      prescale_ *= step;
    } else if (2 * mean * mean > size && centrings_ < most_centrings) {
      centre_ += mean;
      ++centrings_;
    } else {
      return false;
    }
    return true;
  }

  GEMMET_INLINE void finish(const NormSums<Real>& sums) {
    const Real mean = mean_of(sums.terms);
    // A constant row has only epsilon, which may underflow once it is scaled.
    const bool is_constant = sums.squares == 0 && centre_ != 0;
    factor_ = inverse_root(is_constant ? epsilon_ : size_of(sums) - (mean * mean));
    inverse_deviation_ = is_constant ? factor_ : factor_ * (prescale_ * unit_);
    shift_ = mean * factor_;
    mean_gradient_ = mean_of(sums.gradients);
    mean_product_ = ((sums.products * inverse_length_) - (mean * mean_gradient_)) * factor_;
  }

  GEMMET_INLINE Real normalised(Real term) const { return (term * factor_) - shift_; }
  GEMMET_INLINE Real dx(Real normalised, Real gradient) const {
    return ((gradient - mean_gradient_) - (normalised * mean_product_)) * inverse_deviation_;
  }

 private:
  GEMMET_INLINE Real mean_of(Real sum) const { return is_centred_ ? sum * inverse_length_ : 0; }
  GEMMET_INLINE Real size_of(const NormSums<Real>& sums) const {
    return (sums.squares * inverse_length_) +
           (epsilon_ * (prescale_ * unit_) * (prescale_ * unit_));
  }

  /// Two steps bring any finite row's mean square near enough to between 1 / most and most.
  static constexpr auto most = static_cast<Real>(sizeof(Real) == 4 ? 0x1p60 : 0x1p500);
  static constexpr auto step = static_cast<Real>(sizeof(Real) == 4 ? 0x1p50 : 0x1p400);
  static constexpr int most_centrings = 4;

  bool is_centred_;
  Real unit_;
  Real epsilon_;
  Real inverse_length_;
  Real prescale_ = 1;
  Real centre_ = 0;
  int centrings_ = 0;
  Real factor_ = 0;
  Real shift_ = 0;
  Real inverse_deviation_ = 0;
  Real mean_gradient_ = 0;
  Real mean_product_ = 0;
};

/// Losses are multiplied by this until their mean is taken, so that no difference or sum overflows
/// on the way to a result that fits. Logits that are masked with the lowest float make such sums.
inline constexpr float loss_scale = 0x1p-64F;

template <class Real>
GEMMET_INLINE Real scaled_gap(Real higher, Real lower) {
  return (higher * loss_scale) - (lower * loss_scale);
}

/// The online softmax's sums over some of a row's logits, about the largest so far. Weights of
/// classes need the range of a `Wide` of f64.
template <class Real, bool IsApproximate, class Wide = Real>
struct alignas(16) LogitSums {
  /// The maximum starts finite, so that logits of minus infinity add 0 and not NaN.
  GEMMET_INLINE static LogitSums none() {
    return {static_cast<Real>(sizeof(Real) == 4 ? -FLT_MAX : -DBL_MAX), 0, 0, 0};
  }

  /// `higher` is not below the maximum.
  GEMMET_INLINE void raise_to(Real higher) {
    exponentials *= nonpositive_exp<IsApproximate>(maximum - higher);
    if (weights != 0) gaps += weights * scaled_gap(higher, maximum);
    maximum = higher;
  }
  GEMMET_INLINE void add(LogitSums other) {
    raise_to(larger(maximum, other.maximum));
    other.raise_to(maximum);
    exponentials += other.exponentials;
    weights += other.weights;
    gaps += other.gaps;
  }

  Real maximum;
  Real exponentials;
  /// For label smoothing: the sums of the classes' weights, and of weight * scaled_gap.
  Wide weights;
  Wide gaps;
};

/// Whether exp(logit - logsumexp) is accurate enough. A large logsumexp has lost too many digits.
template <class Real>
GEMMET_INLINE bool can_subtract(Real logsumexp, bool is_16_bit) {
  return std::abs(logsumexp) <= (is_16_bit ? Real{1024} : Real{16});
}

/// A row's loss is -sum(share * log(softmax)). The target's share is `on_target`, and each class
/// has `spread` times its weight.
template <class Real>
class LossRow {
 public:
  LossRow() = default;
  template <class Sums>
  GEMMET_INLINE LossRow(const Sums& sums, Real on_target, Real spread, Real upstream)
      : maximum_(sums.maximum),
        on_target_(upstream * on_target),
        spread_(upstream * spread),
        factor_(upstream * static_cast<Real>(on_target + (spread * sums.weights)) /
                sums.exponentials) {}

  /// Times `loss_scale`. `log_sum` is the logarithm of the exponentials' sum.
  template <class Sums>
  GEMMET_INLINE static double loss(const Sums& sums, Real log_sum, double on_target, double spread,
                                   Real target_logit) {
    log_sum *= loss_scale;
    const double loss = on_target * (scaled_gap(sums.maximum, target_logit) + log_sum);
    return spread == 0 ? loss : loss + (spread * (sums.gaps + (sums.weights * log_sum)));
  }

  GEMMET_INLINE Real exponent(Real logit) const { return logit - maximum_; }
  /// The target's is less by `on_target()`.
  GEMMET_INLINE Real gradient(Real exponential, Real weight) const {
    return (exponential * factor_) - (spread_ * weight);
  }
  GEMMET_INLINE Real on_target() const { return on_target_; }

 private:
  Real maximum_ = 0;
  Real on_target_ = 0;
  Real spread_ = 0;
  Real factor_ = 0;
};

}  // namespace gemmet::detail
