#pragma once

#include <string>
#include <vector>

#include "backends/cuda/conv/depthwise/layer.hpp"
#include "backends/cuda/conv/depthwise/params.hpp"

namespace gemmet::detail::cuda::depthwise {

/// A block's share of a layer, and its size.
struct Tiling {
  int quads = 0;
  int rows = 0;
  int runs = 0;
  int run = 0;
  int threads = 0;

  /// Channels, rows, runs of a length, and threads: "c32h8w2x7t128".
  std::string name() const;
};

/// The tilings worth considering that fit in shared memory.
std::vector<Tiling> tilings_for(const Layer& layer);

/// What does not depend on the layout of shared memory.
struct TileCounts {
  TileCounts(const Layer& layer, const Tiling& tiling);

  int patch_rows;
  int patch_columns;
  /// The most of those that are not padding.
  int inside_rows;
  int inside_columns;
  /// The columns that a gather takes with one load, and its loads of a vector's worth of channels.
  int pixels_per_load;
  int loads_per_row;
  /// The bytes of one cp.async, or 0 if the patch is gathered.
  int copy_bytes;
  /// Those of a tile that can lie inside out.
  int out_columns;
  int row_tiles;
  int column_tiles;
  int slices;
  int items;
  std::int64_t blocks;
  /// Without the padding against bank conflicts.
  std::int64_t shared_bytes;

  /// The blocks of so many threads that an SM holds.
  int resident_blocks(int threads) const;
};

/// All but the epilogue and the pointers.
kernels::depthwise::Params params_for(const Layer& layer, const Tiling& tiling,
                                      int multiprocessors);

}  // namespace gemmet::detail::cuda::depthwise
