#pragma once

// A product that keeps its preactivation, as a second store of the ping-pong kernel.

#include "backends/cuda/gemm/hopper/tiling.hpp"
#include "families/matmul_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

Offer hopper_keeping(const KeepingMatmulProblem& problem, const Planner& planner);
std::vector<std::string> hopper_keeping_variants(const KeepingMatmulProblem& problem,
                                                 const Planner& planner);
bool hopper_keeping_pays(const KeepingMatmulProblem& problem, const DeviceTraits& device);

/// A plan of a ping-pong tiling, for which the problem's residual stands for the preactivation.
Offer offer_with_preactivation(const MatmulProblem& problem, const HopperTiling& tiling,
                               const Planner& planner);

}  // namespace gemmet::detail::cuda
