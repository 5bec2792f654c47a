#pragma once

#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_gemm_candidates(CandidateTable& table);

/// A GEMM that OpenBLAS takes with no copy.
Offer blas_matmul(const MatmulProblem& problem, const Planner& planner);
bool openblas_supports(const MatmulProblem& problem);

/// Whether it is one GEMM so tiny that OpenBLAS starts it as soon as any kernel of gemmet's.
bool is_left_to_openblas(const MatmulProblem& problem);

/// The same with k = 1, such as ger.
Offer outer_product(const MatmulProblem& problem, const Planner& planner);
bool suits_outer_product(const MatmulProblem& problem, const DeviceTraits& device);

/// gemmet's own kernels, for any dtype, layout and epilogue.
Offer packed_matmul(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> packed_variants(const MatmulProblem& problem, const Planner& planner);

/// Up to 16 rows or columns by a matrix, which is read once and not packed.
Offer gemv(const MatmulProblem& problem, const Planner& planner);
bool suits_gemv(const MatmulProblem& problem, const DeviceTraits& device);
std::vector<std::string> gemv_variants(const MatmulProblem& problem, const Planner& planner);

/// Matrices of up to 2048 reals.
Offer small_batch(const MatmulProblem& problem, const Planner& planner);
bool suits_small_batch(const MatmulProblem& problem, const DeviceTraits& device);

/// An f32 or f64 GEMM with two sides of up to 32, and a third of any length. In a batch, that is k.
Offer tall_skinny(const MatmulProblem& problem, const Planner& planner);
bool suits_tall_skinny(const MatmulProblem& problem, const DeviceTraits& device);

/// f32, f16 and i8 GEMMs that oneDNN has an exact, optimised kernel for.
Offer onednn_matmul(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> onednn_matmul_variants(const MatmulProblem& problem,
                                                const Planner& planner);

/// Any GEMM, by tiles that are packed into the accumulator's dtype.
Offer tiled_matmul(const MatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
