#pragma once

#include "families/conv.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// The time of the candidate that runs a 2-D problem in 16 bits or TF32 if the Hopper kernel does
/// not. The model is fitted to an H100, where its error is about a fifth.
double rival_conv_seconds(const ConvProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
