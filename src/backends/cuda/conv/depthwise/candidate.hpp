#pragma once

#include <string>
#include <vector>

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// Whether each filter reads one channel.
bool is_depthwise(const ConvProblem& problem);

/// 1-D and 2-D depthwise layers in any layout, with any window and epilogue. A variant is a tiling.
Offer depthwise_conv(const ConvProblem& problem, const Planner& planner);
std::vector<std::string> depthwise_variants(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
