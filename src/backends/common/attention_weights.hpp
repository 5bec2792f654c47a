#pragma once

// When a log-sum-exp can give attention's weights back. C++17, for nvcc.

#include <cmath>

#include "core/inline.hpp"

namespace gemmet::detail {

/// From here on, a log-sum-exp does not hold the logarithm of the softmax's sum to 2^-6.
template <class Real>
inline constexpr Real huge_logsumexp = sizeof(Real) == 8 ? 0x1p47 : 0x1p18;

/// A NaN reaches the gradients of every key that the query keeps, and has them done again.
template <class Real>
GEMMET_INLINE Real nan_if_huge(Real logsumexp) {
  return std::abs(logsumexp) < huge_logsumexp<Real> ? logsumexp : static_cast<Real>(NAN);
}

}  // namespace gemmet::detail
