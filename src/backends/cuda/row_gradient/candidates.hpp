#pragma once

#include "families/cross_entropy.hpp"
#include "families/norm_backward.hpp"
#include "families/softmax_backward.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_row_gradient_candidates(CandidateTable& table);

/// Contiguous rows that fit the registers of a block or a cluster, and are read once.
Offer pipelined_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);
/// The same, on copies of the operands whose rows are not contiguous.
Offer staged_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);
Offer any_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);

/// Contiguous rows, which are read once and cached in shared memory.
Offer cached_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner);
Offer cached_loss(const CrossEntropyProblem& problem, const Planner& planner);
/// Rows with any strides, read in each of two passes.
Offer any_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner);
Offer any_loss(const CrossEntropyProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
