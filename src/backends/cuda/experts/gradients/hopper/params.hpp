#pragma once

// The Hopper kernel for a grouped outer product of f16 or bf16, with aligned rows.

#include <cuda.h>

#include "backends/cuda/experts/gradients/params.hpp"

namespace gemmet::detail::cuda::kernels::experts::hopper_outer {

inline constexpr int tile_height = 128;
inline constexpr int tile_width = 256;
/// The rows of a box of a or b, and of out.
inline constexpr int block_rows = 64;
inline constexpr int store_rows = 16;

struct Params : OuterParams {
  /// Their second dimension has `block_rows`, and their third is the row at which those start. So a
  /// box from a negative second coordinate is zeros, and then fewer rows: no other group's are
  /// read.
  CUtensorMap a_map{};
  CUtensorMap b_map{};
  CUtensorMap out_map{};
  /// 2 if neighbouring tiles along m share b by multicast, and else 1.
  int cluster_blocks = 1;
  /// A group's tiles, with a cluster's as one.
  int down = 0;
  int across = 0;
  /// Whether the sums are only rounded to 16 bits, and TMA stores them.
  bool is_plain = false;
};

/// The device is a Hopper, and current. out has pairs.
Launcher<Params> launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels::experts::hopper_outer
