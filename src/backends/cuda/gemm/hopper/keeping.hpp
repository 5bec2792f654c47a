#pragma once

// A product that keeps its preactivation, by more stores from the ping-pong or the gated kernel.

#include "backends/cuda/gemm/hopper/tiling.hpp"
#include "families/matmul_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

Offer hopper_keeping(const KeepingMatmulProblem& problem, const Planner& planner);
std::vector<std::string> hopper_keeping_variants(const KeepingMatmulProblem& problem,
                                                 const Planner& planner);
bool hopper_keeping_pays(const KeepingMatmulProblem& problem, const DeviceTraits& device);

/// The gated kernel, for a problem with a gate and no norm.
Offer hopper_gated_keeping(const KeepingMatmulProblem& problem, const Planner& planner);
/// The same call with no preactivation, and with no norm.
FusedMatmulProblem without_keeping(const KeepingMatmulProblem& problem);

/// A plan of a ping-pong tiling, for which the problem's residual stands for the preactivation.
Offer offer_with_preactivation(const MatmulProblem& problem, const HopperTiling& tiling,
                               const Planner& planner);

}  // namespace gemmet::detail::cuda
