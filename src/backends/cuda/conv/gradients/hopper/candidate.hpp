#pragma once

#include <string>
#include <vector>

#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// For one group of aligned, channels-last images in 16 bits, and any dw. It uses no atomics, and
/// its variants are tilings.
Offer hopper_wgrad(const FilterGradientProblem& problem, const Planner& planner);
std::vector<std::string> hopper_wgrad_variants(const FilterGradientProblem& problem,
                                               const Planner& planner);

}  // namespace gemmet::detail::cuda
