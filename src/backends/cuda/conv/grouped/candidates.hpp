#pragma once

// The candidates for grouped convolutions, and their rules. The thresholds come from an H100.

#include <string>
#include <vector>

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// In strict f32 cuDNN launches a kernel for each group, which only wider ones than this fill.
inline constexpr std::int64_t most_strict_group_channels = 96;

/// Groups of so few channels that cuDNN's tensor-core engines would pack several into one MMA.
bool has_thin_groups(const ConvProblem& problem);

/// Implicit GEMM a group at a time, with any strides and epilogue. Only strict f32 is off the
/// tensor cores. Its variants are tilings.
Offer grouped_conv(const ConvProblem& problem, const Planner& planner);
std::vector<std::string> grouped_variants(const ConvProblem& problem, const Planner& planner);
/// Its cost model's estimate, or infinity if it does not take the problem.
double grouped_conv_seconds(const ConvProblem& problem, const DeviceTraits& device);
/// By the two cost models.
bool grouped_beats_hopper(const ConvProblem& problem, const DeviceTraits& device);
/// By the cost models, or for thin groups that the Hopper kernel does not take.
bool grouped_conv_pays(const ConvProblem& problem, const DeviceTraits& device);

/// Thin 16-bit groups, depthwise ones too, on CUDA cores, with any window, strides and epilogue.
Offer direct_conv(const ConvProblem& problem, const Planner& planner);
/// Groups that no tensor-core kernel takes, or a depthwise layer with addends.
bool direct_conv_pays(const ConvProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
