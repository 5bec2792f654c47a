#pragma once

// The host's side of the Hopper convolution that loads by TMA.

#include <optional>

#include "backends/cuda/conv/hopper/tiling.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// The k blocks of a filter, if TMA can load x and w.
std::optional<int> tma_k_blocks(const ConvProblem& problem);

/// For a problem that has `tma_k_blocks`.
Offer offer_tma_conv(const ConvProblem& problem, const HopperConvTiling& tiling,
                     const Planner& planner);

}  // namespace gemmet::detail::cuda
