#pragma once

#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// For one group of few channels, which fill little of a tensor core's tile. In a channels-last
/// image a window's row is contiguous, so it can stand for the channels of a filter one column
/// wide. The windows overlap in memory, and x is copied only to pad or to align them.
Offer fold_columns(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
