#pragma once

#include "families/grouped_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Repeats the forward products that are needed, differentiates the rows' epilogue, and multiplies:
/// by the transposed weights for dx, and by the rows of x for dw. Rows cannot be cut, as the ends
/// are on the device, so a small workspace cuts k and n.
Offer compose_grouped_gradients(const GroupedBackwardProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
