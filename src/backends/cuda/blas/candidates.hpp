#pragma once

// The ways that an NVIDIA GPU runs BLAS level 1, syrk and trsm.

#include "families/blas_triangular.hpp"
#include "families/blas_vectors.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

void add_blas_candidates(CandidateTable& table);

/// Level 1, by gemmet's kernels.
Offer vector_reduction(const VectorReductionProblem& problem, const Planner& planner);
Offer vector_update(const VectorUpdateProblem& problem, const Planner& planner);
Offer vector_swap(const SwapProblem& problem, const Planner& planner);

/// Level 1 except iamax, for a card that gemmet's kernels were not built for.
Offer cublas_reduction(const VectorReductionProblem& problem, const Planner& planner);
Offer cublas_update(const VectorUpdateProblem& problem, const Planner& planner);
Offer cublas_swap(const SwapProblem& problem, const Planner& planner);

/// syrk and trsm.
Offer cublas_triangular(const TriangularProblem& problem, const Planner& planner);
/// trsm by forward or back substitution, in any layout and with no workspace.
Offer substitution(const TriangularProblem& problem, const Planner& planner);
Offer copy_triangle(const CopyTriangleProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
