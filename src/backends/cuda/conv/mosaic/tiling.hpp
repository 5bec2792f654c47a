#pragma once

#include <string>
#include <vector>

#include "backends/cuda/conv/mosaic/layer.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda::mosaic {

/// A block's size and how many share an SM, which name it, and the mosaic that suits those best.
struct Tiling {
  int bundles = 1;
  int strips = 1;
  int resident = 1;
  /// The images that lie side by side.
  int across = 1;
  int bands = 1;
  int stages = 2;
  double seconds = 0;

  std::string name() const;
};

struct Limits {
  /// Of a block.
  int shared_bytes = 0;
  /// The most that the workspace has room for.
  std::int64_t splits = INT64_MAX;
};

/// The fastest first, by the cost model.
std::vector<Tiling> tilings_for(const Layer& layer, const DeviceTraits& device,
                                const Limits& limits);

kernels::mosaic::Tiled params_for(const Layer& layer, const Tiling& tiling);

/// The blocks that share out a slice's jobs.
int parts_of(const Layer& layer, int bundles);

}  // namespace gemmet::detail::cuda::mosaic
