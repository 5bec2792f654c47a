#pragma once

#include "families/norm_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// For a problem that is not plain. Its kernel writes unrounded gradients of the plain shapes to
/// scratch, and they are summed from there.
Offer sum_norm_gradients(const RowNormBackwardProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
