#pragma once

#include <memory>

#include "families/conv.hpp"
#include "families/workload.hpp"

namespace gemmet::tools {

/// A recorded transposed convolution, which a data gradient is, or a filter gradient. Null for any
/// other problem.
std::shared_ptr<TunableWorkload> recorded_conv_gradient(const detail::Problem& problem);

/// cudnnConvolutionBackwardFilter or ...Data of this convolution, on its heuristic's first
/// algorithm. The operands are x and dout, or dout and w.
Baseline cudnn_conv_gradient(Rig& rig, const detail::ConvProblem& forward, bool is_of_filter);

}  // namespace gemmet::tools
