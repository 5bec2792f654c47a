#pragma once

#include "families/packed_matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Cuts a dimension of out into pieces of at most `length`, or of 1. Columns can be cut only if b
/// does not hold the gate.
Offer split_along(const FusedMatmulProblem& problem, const Planner& planner, int dim,
                  std::int64_t length);
/// The same for a dimension of the rows.
Offer split_along(const PackedMatmulProblem& problem, const Planner& planner, int dim,
                  std::int64_t length);

}  // namespace gemmet::detail
