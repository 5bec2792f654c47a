#pragma once

// The parameters of the wgmma kernel for packed weights. A step is 64 of k.

#include <cuda.h>

#include "backends/cuda/packed/params.hpp"

namespace gemmet::detail::cuda::kernels::packed {

struct WgmmaParams : Product {
  /// A box of records has this much of each tile's, from one group's on.
  static constexpr int record_box_bytes = 128;

  /// Indexed by a place and a row.
  CUtensorMap rows{};
  /// For each side. Indexed by a byte in a line of 128, a line from the tile's start in the first
  /// matrix, and a tile.
  CUtensorMap codes[2]{};
  /// Indexed by a byte in a tile's records, a tile and a matrix.
  CUtensorMap records[2]{};
  /// In a box of rows.
  int box_rows = 0;
  /// Whether the halves of a step may have different groups.
  bool has_fine_groups = false;
};

/// For one of `wgmma_shapes`. The device is a Hopper, and current.
Launcher<WgmmaParams> wgmma_launcher(DType input, int bits, const Grid& grid);

}  // namespace gemmet::detail::cuda::kernels::packed
