#pragma once

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether the filter is 1x1 and there is no padding.
bool is_pointwise(const ConvProblem& problem);

/// Runs a pointwise convolution as a GEMM of its pixels and its filters.
/// The image is copied when its pixels are not evenly spaced, as under a stride.
Offer conv_as_matmul(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
