#pragma once

// The ways that an NVIDIA GPU runs a GEMM.

#include <string>
#include <vector>

#include "families/matmul.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_gemm_candidates(CandidateTable& table);

/// One of the algorithms that cuBLASLt's heuristic offers: by default, the first.
Offer cublaslt_matmul(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> cublaslt_variants(const MatmulProblem& problem, const Planner& planner);
/// Whether cuBLASLt takes the whole epilogue, as far as is known before its heuristic is asked.
bool cublaslt_fuses(const MatmulProblem& problem);
/// Whether it has an unscaled GEMM of these FP8 or i8 dtypes on this card.
bool cublaslt_multiplies(const MatmulProblem& problem, const Planner& planner);
/// Runs after a cuBLASLt kernel whose GELU turns minus infinity into NaN.
Offer redo_nan(const MatmulProblem& problem, const Planner& planner);

/// The wgmma kernel, for any layout of out and any epilogue. It takes 16-bit and 8-bit inputs, and
/// f32 as bf16x3. Its variants are tilings.
Offer hopper_matmul(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> hopper_variants(const MatmulProblem& problem, const Planner& planner);

/// Up to 8 rows by a 16-bit matrix, with any epilogue. Its variants are tiles and split-K counts.
Offer few_rows(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> few_rows_variants(const MatmulProblem& problem, const Planner& planner);

/// A batch of small matrices, or a tall matrix by a small one, in any float or complex dtype and
/// with any epilogue. Its variants are tiles and sizes of a step.
Offer small_matmul(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> small_matmul_variants(const MatmulProblem& problem,
                                               const Planner& planner);
/// The same for a small out and a long k.
Offer small_split_k(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> small_split_k_variants(const MatmulProblem& problem,
                                                const Planner& planner);

/// A GEMM with k = 1, such as ger, and any epilogue.
Offer outer_product(const MatmulProblem& problem, const Planner& planner);

/// The fallbacks for FP8 and i8: cuBLASLt's unscaled GEMM or an f16 GEMM, each followed by an
/// epilogue kernel; and one thread an output.
Offer unfuse_scaled(const MatmulProblem& problem, const Planner& planner);
Offer widen_scaled(const MatmulProblem& problem, const Planner& planner);
Offer naive_scaled(const MatmulProblem& problem, const Planner& planner);
/// Whether the inputs are i8, and k is too long for i32 accumulators.
bool integer_sums_may_overflow(const MatmulProblem& problem);

/// A TF32 product of K-major inputs, on the Hopper convolution kernel.
Offer matmul_as_conv(const MatmulProblem& problem, const Planner& planner);
std::vector<std::string> as_conv_variants(const MatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
