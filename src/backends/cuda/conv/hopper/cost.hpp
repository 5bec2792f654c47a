#pragma once

#include "backends/cuda/conv/hopper/tiling.hpp"

namespace gemmet::detail::cuda {

/// A tiling's time, by a model that is fitted to an H100, where its error is about a ninth. `read`
/// has the inputs as the kernel reads them: the copies, if the tiling makes any.
double hopper_conv_seconds(const ConvProblem& read, const HopperConvTiling& tiling,
                           const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
