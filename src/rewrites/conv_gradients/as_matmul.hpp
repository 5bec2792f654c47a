#pragma once

// A convolution's gradients as GEMMs, where the windows do not overlap.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether there is one group, and each pixel of out is reached by exactly one tap: a pointwise
/// layer, an upsampling by the stride, or a filter as large as the image.
bool windows_tile_out(const ConvTransposeProblem& problem);
/// Runs such a problem as a GEMM of x's pixels and the filters. The result passes through scratch
/// unless out's windows are a matrix's rows.
Offer transpose_as_matmul(const ConvTransposeProblem& problem, const Planner& planner);

/// Whether there is one group and no padding, and no two windows overlap.
bool has_disjoint_windows(const FilterGradientProblem& problem);
/// Runs such a problem as a GEMM of dout and x's windows. They are copied (im2col) unless they are
/// a matrix's rows already.
Offer filter_gradient_as_matmul(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
