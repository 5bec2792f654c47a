#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

/// Grouped products with dense weights, route and combine.
void add_expert_candidates(CandidateTable& table);
void add_routing_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
