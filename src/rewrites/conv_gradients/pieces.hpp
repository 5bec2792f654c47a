#pragma once

// Cutting a convolution's gradients along the batch, or into groups.

#include "families/conv_training.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// `whole`, unless it was refused for its workspace: then the problem in pieces that need less.
Offer or_tiled(Offer whole, const ConvTransposeProblem& problem, const Planner& planner);
Offer or_tiled(Offer whole, const FilterGradientProblem& problem, const Planner& planner);
Offer or_tiled(Offer whole, const ConvBackwardProblem& problem, const Planner& planner);

/// Cuts it into pieces whose operands fit 32-bit offsets.
Offer split_huge(const ConvTransposeProblem& problem, const Planner& planner);
Offer split_huge(const FilterGradientProblem& problem, const Planner& planner);

/// Runs it one group at a time, which needs no copy of the filters.
Offer split_groups(const ConvTransposeProblem& problem, const Planner& planner);
Offer split_groups(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
