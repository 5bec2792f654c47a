#pragma once

#include "families/channel_norm.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

void add_channel_norm_candidates(CandidateTable& table);

/// Vectorised passes over lines, for operands whose pixels have one stride. P is either family.
template <class P>
Offer channel_norm_by_lines(const P& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
