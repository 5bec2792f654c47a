#pragma once

#include <string>
#include <vector>

#include "backends/cuda/packed/lowering.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda::packed {

struct MmaTiling {
  kernels::packed::MmaParams params;
  /// Only good enough to rank tilings.
  double seconds = 0;

  /// A tile's most rows, a side's tiles, and the warps and the blocks that share its k.
  std::string name() const;
};

struct WgmmaTiling {
  kernels::packed::Grid grid;
  double seconds = 0;

  /// A tile's rows, and the blocks that share its k.
  std::string name() const;
};

/// The best come first. With batch invariance, all sum k in one order, which the rows do not
/// affect. `shared_bytes` is the most that a block may have.
std::vector<MmaTiling> mma_tilings(const Lowered& product, const DeviceTraits& device,
                                   int shared_bytes);
std::vector<WgmmaTiling> wgmma_tilings(const Lowered& product, const DeviceTraits& device);

/// How many rows a group that has any is likely to have.
double likely_rows(const Lowered& product);

}  // namespace gemmet::detail::cuda::packed
