#pragma once

#include "families/attention_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// For any problem, with no workspace.
Offer naive_attention_backward(const AttentionBackwardProblem& problem, const Planner& planner);

/// For the problems that are not plain.
void add_attention_backward_steps(CandidateTable& table);

}  // namespace gemmet::detail::cuda
