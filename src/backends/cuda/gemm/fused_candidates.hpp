#pragma once

// The ways that an NVIDIA GPU runs a matmul with a norm or a gate.

#include "families/fused_matmul.hpp"
#include "families/gated_activate.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

/// The wgmma kernel for a gate, without a norm. Its variants are clusters and orders of tiles.
Offer hopper_gated(const FusedMatmulProblem& problem, const Planner& planner);
std::vector<std::string> hopper_gated_variants(const FusedMatmulProblem& problem,
                                               const Planner& planner);
bool hopper_gated_pays(const FusedMatmulProblem& problem, const DeviceTraits& device);

/// Any dtypes and strides.
Offer gated_activate(const GatedActivateProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
