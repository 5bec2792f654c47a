#pragma once

#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// For one group of few channels, which fill little of a tensor core's tile. In a channels-last
/// image a window's row is contiguous, so it can stand for the channels of a filter one column
/// wide. The rows are copied (im2col along the width) only if they do not start on whole vectors.
Offer fold_columns(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
