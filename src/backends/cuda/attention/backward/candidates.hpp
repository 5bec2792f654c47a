#pragma once

#include "families/attention_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// For plain problems.
void add_attention_backward_candidates(CandidateTable& table);

/// f16 and bf16 on TMA and wgmma. Its variants differ in how they get dq, and in their parts.
Offer hopper_backward(const AttentionBackwardProblem& problem, const Planner& planner);
std::vector<std::string> hopper_backward_variants(const AttentionBackwardProblem& problem,
                                                  const Planner& planner);

/// f16 and bf16 from sm_80 on.
Offer mma_backward(const AttentionBackwardProblem& problem, const Planner& planner);
std::vector<std::string> mma_backward_variants(const AttentionBackwardProblem& problem,
                                               const Planner& planner);

/// Pads and aligns what those cannot take.
Offer stage_backward(const AttentionBackwardProblem& problem, const Planner& planner);
bool backward_staging_pays(const AttentionBackwardProblem& problem, const DeviceTraits& device);

/// It takes everything, and needs no workspace.
Offer general_backward(const AttentionBackwardProblem& problem, const Planner& planner);

/// cuDNN compiles a kernel for it, and uses atomics.
Offer cudnn_backward(const AttentionBackwardProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
