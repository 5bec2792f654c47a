#pragma once

// For the CPU and the GPU. C++17, for nvcc.

#include <cmath>

#include "core/inline.hpp"

namespace gemmet::detail {

/// Kahan's summation, whose error does not grow with the number of addends. A plain sum of equal
/// addends drifts, and in f32 stops growing at 2^24 of them.
template <class Real>
class CompensatedSum {
 public:
  GEMMET_INLINE void add(Real addend) {
    const Real corrected = addend - compensation_;
    const Real next = sum_ + corrected;
    // With an infinite sum the compensation would be NaN.
    compensation_ = std::isfinite(next) ? (next - sum_) - corrected : 0;
    sum_ = next;
  }
  GEMMET_INLINE Real value() const { return sum_; }

 private:
  Real sum_ = 0;
  Real compensation_ = 0;
};

}  // namespace gemmet::detail
