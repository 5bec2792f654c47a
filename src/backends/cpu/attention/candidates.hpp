#pragma once

#include "families/attention.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_attention_candidates(CandidateTable& table);

namespace attention {

/// Tiles of a few queries, which read k and v where they lie.
Offer decode(const AttentionProblem& problem, const Planner& planner);
std::vector<std::string> decode_variants(const AttentionProblem& problem, const Planner& planner);
bool suits_decode(const AttentionProblem& problem, const DeviceTraits& device);

/// Tiles of many queries, on the GEMM's microkernels.
Offer flash(const AttentionProblem& problem, const Planner& planner);
std::vector<std::string> flash_variants(const AttentionProblem& problem, const Planner& planner);

/// For any processor, with no workspace.
Offer naive(const AttentionProblem& problem, const Planner& planner);

}  // namespace attention
}  // namespace gemmet::detail::cpu
