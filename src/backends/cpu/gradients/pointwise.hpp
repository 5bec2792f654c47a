#pragma once

#include "families/pointwise_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

/// For a problem with no sum.
Offer elementwise_gradient(const PointwiseGradientProblem& problem, const Planner& planner);
/// For one with a sum, in no workspace: one thread makes each output.
Offer summed_gradient(const PointwiseGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
