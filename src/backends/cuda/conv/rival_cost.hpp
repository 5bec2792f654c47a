#pragma once

#include "families/conv.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// The time that gemmet's own kernels must beat, for a 2-D problem of one group in 16 bits or TF32.
/// It starts from a fit to the times, on an H100, of the candidate that would run otherwise. That
/// is then shifted to make wrong choices cheap, as a vendor's slow outliers cannot be foreseen.
double rival_conv_seconds(const ConvProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
