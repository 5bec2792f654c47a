#pragma once

// How the Hopper convolution kernel addresses a problem's operands, whatever its tiling.

#include <optional>

#include "backends/cuda/conv/hopper/conv.hpp"
#include "families/conv.hpp"

namespace gemmet::detail::cuda {

/// The parameters that depend only on the layouts and the window. Empty if the problem is not 2-D,
/// an index outgrows 32 bits, or a filter's elements are not evenly spaced.
std::optional<kernels::hopper_conv::Params> hopper_conv_addressing(const ConvProblem& problem);

/// The problem with x and w as dense channels-last copies, whose channels fill whole vectors unless
/// they are in groups. An operand that is that already stays as it is.
ConvProblem with_channels_last_inputs(ConvProblem problem);

}  // namespace gemmet::detail::cuda
