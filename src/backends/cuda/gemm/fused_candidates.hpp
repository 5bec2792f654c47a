#pragma once

// The ways that an NVIDIA GPU runs a matmul with a norm or a gate.

#include "families/fused_matmul.hpp"
#include "families/gated_activate.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

/// Any dtypes and strides.
Offer gated_activate(const GatedActivateProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
