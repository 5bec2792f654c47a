#pragma once

#include "families/blas_triangular.hpp"
#include "families/blas_vectors.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

void add_blas_candidates(CandidateTable& table);

Offer rocblas_reduction(const VectorReductionProblem& problem, const Planner& planner);
Offer stage_reduction(const VectorReductionProblem& problem, const Planner& planner);
Offer update_vector(const VectorUpdateProblem& problem, const Planner& planner);
/// A 16-bit axpy whose alpha may be 0 or on the device.
Offer axpy_reading_alpha(const VectorUpdateProblem& problem, const Planner& planner);
Offer swap_vectors(const SwapProblem& problem, const Planner& planner);

/// syrk and trsm.
Offer rocblas_triangular(const TriangularProblem& problem, const Planner& planner);
Offer copy_triangle(const CopyTriangleProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::rocm
