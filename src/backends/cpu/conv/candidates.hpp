#pragma once

#include "backends/cpu/conv/microkernel.hpp"
#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_conv_candidates(CandidateTable& table);

/// gemmet's microkernels, with the whole epilogue: vectorised along the filters, along the pixels,
/// and along the rows of narrow groups.
Offer direct_conv(const ConvProblem& problem, const Planner& planner);
Offer im2col_conv(const ConvProblem& problem, const Planner& planner);
Offer stencil_conv(const ConvProblem& problem, const Planner& planner);
/// Vectorised along the channels, with a bias and an activation.
Offer depthwise_conv(const ConvProblem& problem, const Planner& planner);
/// How direct_conv multiplies a problem's groups.
Product product_for(const ConvProblem& problem, int lanes);

/// A convolution, with its bias, on a oneDNN kernel.
Offer onednn_conv(const ConvProblem& problem, const Planner& planner);
/// The same, and one pass for the rest of the epilogue.
Offer onednn_conv_unfused(const ConvProblem& problem, const Planner& planner);

/// Any convolution, as a GEMM on im2col tiles.
Offer tiled_conv(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
