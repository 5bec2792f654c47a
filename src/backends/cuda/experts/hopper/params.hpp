#pragma once

// The Hopper kernel for a grouped product of f16 or bf16, whose weights and x have aligned rows.

#include <cuda.h>

#include "backends/cuda/experts/product.hpp"

namespace gemmet::detail::cuda::kernels::experts::hopper {

inline constexpr int most_rows = 256;
/// x has a tensor map for boxes of 8 rows, 16 rows, and so on. A tile loads the few that add up to
/// its rows.
inline constexpr int x_maps = 5;
inline constexpr int least_box_rows = 8;
/// The rows of out's box.
inline constexpr int store_rows = 16;

struct Params : Product {
  /// Each side's. A box is 64 by 64, in one group.
  CUtensorMap weight_maps[2]{};
  CUtensorMap x_map[x_maps]{};
  CUtensorMap out_map{};
  /// With it, blocks claim their tiles as they go. Otherwise each takes every so-manyth.
  unsigned* counter = nullptr;
  /// 2 if neighbouring tiles along n share their rows by multicast, and else 1.
  int cluster_blocks = 1;
  /// Whether cp.async gathers x's rows, in place of TMA.
  bool gathers = false;
  /// Whether the sums are only rounded to 16 bits, and TMA stores them.
  bool is_plain = false;

  /// The tiles along n, with a cluster's as one.
  GEMMET_INLINE int cluster_columns() const {
    return static_cast<int>(column_tiles + cluster_blocks - 1) / cluster_blocks;
  }
};

/// The device is a Hopper, and current.
Launcher<Params> launcher();

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
