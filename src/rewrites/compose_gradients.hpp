#pragma once

// Backward passes that are made of other problems, on any back end.

#include "families/pointwise_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// A sum as a ReduceProblem, with a pass before it and one after it where they are needed.
Offer sum_by_reduction(const PointwiseGradientProblem& problem, const Planner& planner);

/// Lists the families that have no kernels of their own: the gradients of binary operations, amax,
/// amin, gather and matmul.
void add_composed_gradients(CandidateTable& table);

}  // namespace gemmet::detail
