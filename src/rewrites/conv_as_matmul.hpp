#pragma once

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether the filter is 1x1 and there is no padding.
bool is_pointwise(const ConvProblem& problem);

/// Whether no two windows overlap and there is no padding: a pointwise layer, a patch embedding, or
/// a filter as large as the image.
bool has_disjoint_windows(const ConvProblem& problem);

/// Runs such a convolution as a GEMM of its windows and its filters. They are copied (im2col)
/// unless they are a matrix's rows already.
Offer conv_as_matmul(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
