#pragma once

#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_gemm_candidates(CandidateTable& table);

/// A GEMM that OpenBLAS takes with no copy.
Offer blas_matmul(const MatmulProblem& problem, const Planner& planner);
bool openblas_supports(const MatmulProblem& problem);

/// The same with k = 1, such as ger.
Offer outer_product(const MatmulProblem& problem, const Planner& planner);

/// Any GEMM, by tiles that are packed into the accumulator's dtype.
Offer tiled_matmul(const MatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
