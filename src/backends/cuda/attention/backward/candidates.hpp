#pragma once

#include "families/attention_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// For plain problems.
void add_attention_backward_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
