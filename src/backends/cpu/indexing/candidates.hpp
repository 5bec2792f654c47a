#pragma once

#include "families/indexing.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

/// Moves or adds each slice in its turn. It adds only dtypes that are their own accumulators.
Offer in_order(const IndexingProblem& problem, const Planner& planner);
/// Sorts the positions by index, so that each row of a 16-bit out is rounded once.
Offer sorted_sums(const IndexingProblem& problem, const Planner& planner);
/// Sums each line of a 16-bit out in a table of f32, which needs no sort.
Offer dense_sums(const IndexingProblem& problem, const Planner& planner);
bool dense_sums_pay(const IndexingProblem& problem, const DeviceTraits& device);

void add_indexing_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cpu
