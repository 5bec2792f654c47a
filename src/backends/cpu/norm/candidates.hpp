#pragma once

#include "families/batch_norm.hpp"
#include "families/norm.hpp"
#include "families/softmax.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_norm_candidates(CandidateTable& table);

/// One row at a time, vectorised along it.
Offer softmax_rows(const SoftmaxProblem& problem, const Planner& planner);
Offer norm_rows(const RowNormProblem& problem, const Planner& planner);
Offer fused_norm_rows(const RowNormProblem& problem, const Planner& planner);
/// With no mask, vectorised across rows.
Offer softmax_across_rows(const SoftmaxProblem& problem, const Planner& planner);
/// Dense images as one stream, and any others row by row.
Offer dense_batch_norm(const BatchNormProblem& problem, const Planner& planner);
Offer batch_norm(const BatchNormProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
