#pragma once

#include "families/elementwise.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

void add_elementwise_candidates(CandidateTable& table);

/// HIP's 1-D or 2-D copy of contiguous rows, which may be of one element.
Offer copy_by_hip(const CopyProblem& problem, const Planner& planner);
/// rocBLAS's copy, for elements of 4 bytes or more.
Offer copy_by_rocblas(const CopyProblem& problem, const Planner& planner);
/// A broadcast: copies the distinct elements, and then doubles them within out.
Offer copy_by_doubling(const CopyProblem& problem, const Planner& planner);
Offer conjugating_copy(const CopyProblem& problem, const Planner& planner);
Offer fill_by_copying(const FillProblem& problem, const Planner& planner);
Offer epilogue_by_passes(const EpilogueProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::rocm
