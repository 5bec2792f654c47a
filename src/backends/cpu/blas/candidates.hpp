#pragma once

#include "families/blas_triangular.hpp"
#include "families/blas_vectors.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_blas_candidates(CandidateTable& table);

Offer reduction(const VectorReductionProblem& problem, const Planner& planner);
Offer vector_update(const VectorUpdateProblem& problem, const Planner& planner);
Offer vector_swap(const SwapProblem& problem, const Planner& planner);

/// syrk and trsm, on OpenBLAS.
Offer blas_triangular(const TriangularProblem& problem, const Planner& planner);
Offer copy_triangle(const CopyTriangleProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
