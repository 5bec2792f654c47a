#pragma once

#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// On CUDA cores, for any dtype, window, groups and strides. It uses split-K as far as the
/// workspace limit allows, and runs with no workspace too.
Offer direct_filter_gradient(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
