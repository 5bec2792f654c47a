#pragma once

#include "families/matmul_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether a pass over what is kept would round out a second time.
bool would_round_twice(const KeepingMatmulProblem& problem);
/// The product goes to the preactivation, and a pass activates that.
Offer activate_rounded(const KeepingMatmulProblem& problem, const Planner& planner);
/// The same, if it rounds nothing twice.
Offer activate_afterwards(const KeepingMatmulProblem& problem, const Planner& planner);
/// The accumulators go to scratch, for a pass to each output.
Offer keep_accumulators(const KeepingMatmulProblem& problem, const Planner& planner);
bool has_long_sums(const KeepingMatmulProblem& problem, const DeviceTraits& device);
/// One product for each output, so that out has the bits that it has with no preactivation.
Offer multiply_twice(const KeepingMatmulProblem& problem, const Planner& planner);

/// One pass for the activation and the bias, a GEMM for each matrix, and the norm's own gradient.
Offer matmul_gradient(const MatmulGradientProblem& problem, const Planner& planner);
/// The same on pieces of the rows, whose scratch fits the workspace.
Offer split_matmul_gradient(const MatmulGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
