#pragma once

#include "families/matmul_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// The Hopper kernel, with the preactivation as a second output of its epilogue.
Offer hopper_keeping(const KeepingMatmulProblem& problem, const Planner& planner);
bool hopper_keeping_pays(const KeepingMatmulProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
