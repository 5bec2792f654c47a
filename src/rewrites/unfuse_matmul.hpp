#pragma once

#include "families/fused_matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Takes off one fusion. A norm runs by itself into scratch, and leaves a plain or a gated product.
/// A gate becomes plain products, which stay in the accumulators' dtype, and a gated activation.
/// Rows are taken in chunks if the scratch would fill over half of the workspace.
Offer unfuse_matmul(const FusedMatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
