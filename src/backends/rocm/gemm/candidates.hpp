#pragma once

#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

void add_gemm_candidates(CandidateTable& table);

/// Whether the epilogue needs no more than the scalars and the one C matrix of rocBLAS's call.
bool rocblas_fuses(const MatmulProblem& problem);
Offer rocblas_gemm(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> rocblas_solutions(const MatmulProblem& problem, const Planner& planner);
Offer rocblas_gemv(const MatmulProblem& problem, const Planner& planner);
Offer rocblas_ger(const MatmulProblem& problem, const Planner& planner);

/// Sums the bias and the residual in scratch, before the GEMM.
Offer gather_addends(const MatmulProblem& problem, const Planner& planner);
/// Stages a 16-bit out in its own dtype, as rocBLAS cannot round a wider one.
Offer stage_out(const MatmulProblem& problem, const Planner& planner);
/// Stages matrices whose leading dimension is too large for a release with no 64-bit API.
Offer compact(const MatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::rocm
