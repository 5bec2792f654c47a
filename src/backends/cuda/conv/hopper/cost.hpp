#pragma once

// Cost models that rank the Hopper convolution kernel's tilings, and set it against the vendors.
// Their constants are fitted to an H100, on layers of the sweep's fitted models.

#include "backends/cuda/conv/hopper/tiling.hpp"

namespace gemmet::detail::cuda {

/// `read` has the inputs as the kernel reads them: the copies, if the tiling makes any.
double hopper_conv_seconds(const ConvProblem& read, const HopperConvTiling& tiling,
                           const DeviceTraits& device);

/// The time of the candidate that would run an ungrouped problem otherwise.
double vendor_conv_seconds(const ConvProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
