#pragma once

#include "backends/cuda/conv/depthwise/tiling.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda::depthwise {

/// A model of the kernel's time. It is fitted to rank a layer's tilings, and to nothing else.
double estimated_seconds(const Layer& layer, const Tiling& tiling, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda::depthwise
