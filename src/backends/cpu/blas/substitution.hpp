#pragma once

// trsm by substitution with a true division, for the diagonals on which OpenBLAS's
// multiplication by a reciprocal fails. It does not take a unit diagonal.

#include <gemmet/dtype.hpp>

#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {

/// Whether an element of the diagonal has a reciprocal that overflows, or underflows and loses
/// bits.
bool has_extreme_diagonal(const vendor::openblas::Triangular& call, DType dtype);

/// Solves in place, accumulating in a type of wider range.
void substitute(const vendor::openblas::Triangular& call, DType dtype);

}  // namespace gemmet::detail::cpu
