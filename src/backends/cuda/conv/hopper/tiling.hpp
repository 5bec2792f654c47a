#pragma once

// The Hopper convolution kernel's tilings.

#include <algorithm>
#include <string>
#include <vector>

#include "backends/cuda/conv/hopper/conv.hpp"
#include "families/conv.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// The inputs that TMA loads. The threads gather the others.
enum class TmaInputs : std::uint8_t { none, filters, both };

struct HopperConvTiling {
  /// An index into `tiles`.
  int tile = 0;
  /// Whether the kernel reads channels-last copies of x and w.
  bool copies = false;
  TmaInputs by_tma = TmaInputs::none;
  /// Complete but for the addresses and the scalars.
  kernels::hopper_conv::Params params;
  /// The blocks that the busiest SM runs in all, and at once.
  std::int64_t blocks_per_sm = 0;
  int resident_blocks = 0;
  /// The cost model's estimate.
  double seconds = 0;

  /// Such as "128x64s2ct": the tile's pixels and filters; then s and a count for split-K, c for
  /// copies, and t if TMA loads both inputs.
  std::string name() const;

  /// Of w's TMA box. TMA is slow to fill rows with zeros, and those past the filters reach no
  /// output.
  int filter_rows() const {
    return std::min(kernels::hopper_conv::tiles[tile].filters, params.filters);
  }
};

/// The fastest first. Empty if the kernel does not take the problem.
std::vector<HopperConvTiling> hopper_conv_tilings(const ConvProblem& problem,
                                                  const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
