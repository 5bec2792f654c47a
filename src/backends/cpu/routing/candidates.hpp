#pragma once

#include "families/routing.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

/// Counts in `ends` itself, so it needs no workspace.
Offer route_by_counting(const RouteProblem& problem, const Planner& planner);
/// Links the rows that go to each row of out, and then sums each of out's on one thread.
Offer combine_by_lists(const CombineProblem& problem, const Planner& planner);

void add_routing_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cpu
