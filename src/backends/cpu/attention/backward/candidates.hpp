#pragma once

#include "families/attention_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_attention_backward_candidates(CandidateTable& table);

namespace attention {

/// For plain problems, on the GEMM's microkernels.
/// Computes again each element that a kernel has left not finite.
void redo_nonfinite(const AttentionBackwardProblem& problem,
                    const AttentionBackwardArguments& arguments);

Offer flash_backward(const AttentionBackwardProblem& problem, const Planner& planner);
std::vector<std::string> flash_backward_variants(const AttentionBackwardProblem& problem,
                                                 const Planner& planner);

}  // namespace attention
}  // namespace gemmet::detail::cpu
