#pragma once

#include "families/attention.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

void add_attention_candidates(CandidateTable& table);

/// Whether the rows of q, k, v or out are contiguous, and made of whole aligned vectors.
bool has_vector_rows(const Operand& operand);

/// Pads and aligns what lacks such rows.
Offer stage_attention(const AttentionProblem& problem, const Planner& planner);
bool staging_pays(const AttentionProblem& problem, const DeviceTraits& device);

/// TMA and wgmma, for prompts in f16 and bf16. Its variants deal the work out differently.
Offer hopper_attention(const AttentionProblem& problem, const Planner& planner);
std::vector<std::string> hopper_attention_variants(const AttentionProblem& problem,
                                                   const Planner& planner);

/// cuDNN compiles a kernel for it.
Offer cudnn_attention(const AttentionProblem& problem, const Planner& planner);

/// f32, and 16-bit heads wider than 256, on tensor cores.
Offer chunked_attention(const AttentionProblem& problem, const Planner& planner);
bool chunked_attention_pays(const AttentionProblem& problem, const DeviceTraits& device);

/// It takes everything.
Offer general_attention(const AttentionProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
