#pragma once

#include "families/grouped_matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

// Both keep sums in scratch of the accumulator's dtype, so a result is still rounded once. When the
// workspace is short they cut the weights along n.

/// The product, and then a pass for put, row_weights and the residual.
Offer combine_grouped(const GroupedMatmulProblem& problem, const Planner& planner);
/// Two products and a gated pass, for a problem that does not combine.
Offer unfuse_grouped_gate(const GroupedMatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
