#pragma once

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_conv_candidates(CandidateTable& table);

/// A convolution, with its bias, on a oneDNN kernel.
Offer onednn_conv(const ConvProblem& problem, const Planner& planner);
/// The same, and one pass for the rest of the epilogue.
Offer onednn_conv_unfused(const ConvProblem& problem, const Planner& planner);

/// Any convolution, as a GEMM on im2col tiles.
Offer tiled_conv(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
