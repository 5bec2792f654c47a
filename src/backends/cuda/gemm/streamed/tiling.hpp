#pragma once

#include <string>
#include <vector>

#include "backends/cuda/gemm/streamed/params.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

struct StreamedTiling {
  kernels::streamed::Params params;

  /// The warps and the blocks that share a tile's k, and the stages.
  std::string name() const;
};

/// The ways to run a product whose sizes and norm are in `layer`, the best first. None takes more
/// than `most_bytes` of shared memory.
std::vector<StreamedTiling> streamed_tilings(const kernels::streamed::Params& layer,
                                             const DeviceTraits& device, int most_bytes);

}  // namespace gemmet::detail::cuda
