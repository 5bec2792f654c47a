#pragma once

// The ways that an NVIDIA GPU runs a convolution.

#include <string>
#include <vector>

#include "families/conv.hpp"
#include "plan/planner.hpp"
#include "vendor/library.hpp"

namespace gemmet::detail::cuda {

void add_conv_candidates(CandidateTable& table);

/// One of cuDNN's precompiled engines that keep gemmet's numerical rules.
Offer cudnn_conv(const ConvProblem& problem, const Planner& planner);
std::vector<std::string> cudnn_variants(const ConvProblem& problem, const Planner& planner);
/// Only its engine for few channels, and only if `is_thin_unaligned_layer`.
Offer cudnn_few_channels(const ConvProblem& problem, const Planner& planner);
/// One of its runtime-compiled engines, which can take a second to plan.
Offer cudnn_compiled_conv(const ConvProblem& problem, const Planner& planner);
std::vector<std::string> cudnn_compiled_variants(const ConvProblem& problem,
                                                 const Planner& planner);
/// Of a plan from `cudnn_conv`. On Hopper, cuDNN's heuristic at times ranks such an engine first,
/// and they take from 1.1 to 48 times as long as gemmet's kernels.
bool cudnn_engine_predates_hopper(const Plan& plan);
bool cudnn_fuses(const ConvProblem& problem);
vendor::LibraryStatus cudnn_status();

/// Implicit GEMM for Hopper, in 16 bits or TF32, with any layouts and epilogue. Its variants are
/// tilings.
Offer hopper_conv(const ConvProblem& problem, const Planner& planner);
std::vector<std::string> hopper_conv_variants(const ConvProblem& problem, const Planner& planner);

/// Implicit GEMM on tensor cores, for 16-bit images of few channels.
Offer implicit_gemm(const ConvProblem& problem, const Planner& planner);
bool implicit_gemm_fuses(const ConvProblem& problem);
/// Whether that kernel takes the problem, leaving its epilogue aside.
bool implicit_gemm_fits(const ConvProblem& problem);

}  // namespace gemmet::detail::cuda
