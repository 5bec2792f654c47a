#pragma once

// How the grouped kernel cuts a convolution into blocks and warps.

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/conv/grouped/params.hpp"

namespace gemmet::detail::cuda::kernels::grouped {

struct Tiling {
  /// Such as "64x32w4x2p4s2": the members in their order.
  std::string name() const;

  int warp_pixels;
  int warp_filters;
  int warp_rows;
  int warp_columns;
  int producer_warps;
  int stages;
};

struct Machine {
  int multiprocessors;
  /// The most that a block may have, which is 1 KiB less than an SM has.
  int shared_bytes;
};

struct Tiled {
  std::string name() const { return tiling.name(); }

  Tiling tiling;
  /// All but the pointers and the epilogue.
  Params params;
  /// The cost model's estimate.
  double seconds;
};

/// Each tiling that suits the convolution and fits shared memory, the likely fastest first.
std::vector<Tiled> tilings_of(const Conv& conv, const Machine& machine);

}  // namespace gemmet::detail::cuda::kernels::grouped
