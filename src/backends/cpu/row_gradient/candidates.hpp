#pragma once

#include "families/cross_entropy.hpp"
#include "families/norm_backward.hpp"
#include "families/softmax_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_row_gradient_candidates(CandidateTable& table);

/// One row at a time, vectorised along it.
Offer norm_backward_rows(const RowNormBackwardProblem& problem, const Planner& planner);
Offer softmax_backward_rows(const SoftmaxBackwardProblem& problem, const Planner& planner);
Offer loss_rows(const CrossEntropyProblem& problem, const Planner& planner);
/// Vectorised across rows, for those that are short or interleaved.
Offer softmax_backward_across_rows(const SoftmaxBackwardProblem& problem, const Planner& planner);
Offer loss_across_rows(const CrossEntropyProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
