#pragma once

#include "families/blas_vectors.hpp"
#include "families/conv.hpp"
#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Runs a GEMM once for each index of its smallest batch dimension.
Offer split_batch(const MatmulProblem& problem, const Planner& planner);

/// Cuts a GEMM or a convolution into pieces whose operands fit 32-bit offsets.
Offer split_huge(const MatmulProblem& problem, const Planner& planner);
Offer split_huge(const ConvProblem& problem, const Planner& planner);

/// Cuts a level-1 update of several dimensions into pieces whose copies fit the workspace.
Offer split_rows(const VectorUpdateProblem& problem, const Planner& planner);
Offer split_rows(const SwapProblem& problem, const Planner& planner);

/// `whole`, unless it was refused for its workspace: then the problem in tiles that need less.
Offer or_tiled(Offer whole, const MatmulProblem& problem, const Planner& planner);
Offer or_tiled(Offer whole, const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
