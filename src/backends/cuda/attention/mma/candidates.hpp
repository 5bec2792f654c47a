#pragma once

// Attention on mma.sync, for 16-bit heads of up to 256 in whole vectors. Variants are tilings.

#include "families/attention.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// For few rows a key head.
Offer mma_decode(const AttentionProblem& problem, const Planner& planner);
std::vector<std::string> mma_decode_variants(const AttentionProblem& problem,
                                             const Planner& planner);

Offer mma_prefill(const AttentionProblem& problem, const Planner& planner);
std::vector<std::string> mma_prefill_variants(const AttentionProblem& problem,
                                              const Planner& planner);

/// These two are batch-invariant, and give the same bits. The second splits the keys among blocks.
Offer mma_in_order(const AttentionProblem& problem, const Planner& planner);
Offer mma_segments(const AttentionProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
