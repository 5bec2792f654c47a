#pragma once

#include "families/elementwise.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_elementwise_candidates(CandidateTable& table);

/// These four take any dtypes and strides.
Offer strided_copy(const CopyProblem& problem, const Planner& planner);
Offer strided_fill(const FillProblem& problem, const Planner& planner);
Offer strided_epilogue(const EpilogueProblem& problem, const Planner& planner);
Offer strided_activation(const ActivateProblem& problem, const Planner& planner);

Offer transposing_copy(const CopyProblem& problem, const Planner& planner);
Offer contiguous_activation(const ActivateProblem& problem, const Planner& planner);
/// For an epilogue that is only an activation.
Offer contiguous_epilogue(const EpilogueProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
