#pragma once

#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_conv_gradient_candidates(CandidateTable& table);

/// On gemmet's microkernels, in f32, vectorised along the filters.
Offer direct_filter_gradient(const FilterGradientProblem& problem, const Planner& planner);
/// Vectorised along the channels, on padded bands of both images.
Offer depthwise_filter_gradient(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
