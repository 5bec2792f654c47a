#pragma once

#include "backends/cuda/conv/mosaic/tiling.hpp"

namespace gemmet::detail::cuda::mosaic {

/// What a tiling's mosaic comes to.
struct Grid {
  std::int64_t blocks = 0;
  std::int64_t band_rows = 0;
  /// Of a filter gradient.
  std::int64_t splits = 0;
};

/// It only has to rank a layer's tilings. `block` has what depends on a block's size.
double estimated_seconds(const Layer& layer, const kernels::mosaic::Tiled& block, int resident,
                         const Grid& grid, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda::mosaic
