#pragma once

#include <string>
#include <vector>

#include "backends/cuda/packed/lowering.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda::packed {

struct MmaTiling {
  kernels::packed::MmaParams params;
  /// Whether the outputs are shared among as many blocks as fill the SMs evenly.
  bool is_even = false;
  /// Whether a block takes so much shared memory that no other joins its SM.
  bool is_alone = false;
  double seconds = 0;

  /// A tile's most rows, the warps and the blocks that share its k, and "e" and "a" for the above.
  std::string name() const;
};

struct WgmmaTiling {
  kernels::packed::Grid grid;
  double seconds = 0;

  /// A tile's rows, a side's tiles, and the blocks that share its k.
  std::string name() const;
};

/// The best come first. With batch invariance, all sum k in one order, which the rows do not
/// affect. `shared_bytes` is the most that a block may have.
std::vector<MmaTiling> mma_tilings(const Lowered& product, const DeviceTraits& device,
                                   int shared_bytes);
std::vector<WgmmaTiling> wgmma_tilings(const Lowered& product, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda::packed
