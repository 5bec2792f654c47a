#pragma once

#include <string>
#include <vector>

#include "backends/cuda/gemm/hopper/streamed/params.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

struct StreamedTiling {
  kernels::streamed::Params params;
  /// Whether a block has a deep pipeline, and so much shared memory that no other joins its SM.
  bool is_alone = false;

  /// The warps and the blocks that share a tile's k, or in order a step's chunks; and "a" if it is
  /// alone.
  std::string name() const;
};

/// The ways to run a product whose sizes and norm are in `layer`, the best first.
std::vector<StreamedTiling> streamed_tilings(const kernels::streamed::Params& layer,
                                             const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
