#pragma once

#include <cmath>

#include "core/wide_score.hpp"

namespace gemmet::detail::cpu::attention {

/// The denominator of an online softmax, which is `sum` times exp(`most`).
struct SoftmaxSum {
  /// What each side's weighted sum of values must be multiplied by, before they are added.
  struct Factors {
    double own;
    double other;
  };

  /// A single key or a sink is a sum of 1 at its logit.
  Factors join(const SoftmaxSum& other) {
    Factors factors{1, 0};
    if (other.most > most) {
      factors.own = std::exp(most - other.most);
      most = other.most;
    }
    if (other.most.value != -HUGE_VAL) factors.other = std::exp(other.most - most);
    sum = (sum * factors.own) + (other.sum * factors.other);
    return factors;
  }

  /// With no key, the weighted sum of 0 stays as it is.
  double divisor() const { return sum == 0 ? 1 : sum; }
  double logarithm() const { return static_cast<double>(most) + std::log(sum); }

  WideScore most{-HUGE_VAL};
  double sum = 0;
};

}  // namespace gemmet::detail::cpu::attention
