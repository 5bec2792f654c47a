#pragma once

#include "backends/cuda/conv/depthwise/tiling.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda::depthwise {

/// A model of the kernel's time, good enough to rank a layer's tilings.
double estimated_seconds(const Layer& layer, const Tiling& tiling, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda::depthwise
