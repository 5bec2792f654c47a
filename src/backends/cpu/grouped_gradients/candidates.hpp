#pragma once

#include "families/grouped_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

Offer differentiate_grouped_rows(const GroupedRowsProblem& problem, const Planner& planner);
/// Tiles of out, on the GEMM's microkernels.
Offer grouped_outer_by_tiles(const GroupedOuterProblem& problem, const Planner& planner);
/// A row of out at a time, with no workspace.
Offer grouped_outer_by_rows(const GroupedOuterProblem& problem, const Planner& planner);

void add_grouped_gradient_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cpu
