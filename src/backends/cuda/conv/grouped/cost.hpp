#pragma once

#include "backends/cuda/conv/grouped/tiling.hpp"

namespace gemmet::detail::cuda::kernels::grouped {

/// The kernel's time on an H100, by a model. On another card it still ranks tilings.
double estimated_seconds(const Tiling& tiling, const Params& params, const Machine& machine);

}  // namespace gemmet::detail::cuda::kernels::grouped
