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
  int row_tiles;
  int column_tiles;
  int slices;
  int items;
  std::int64_t blocks;
  /// Without the padding against bank conflicts.
  std::int64_t shared_bytes;
};

/// All but the epilogue and the pointers.
kernels::depthwise::Params params_for(const Layer& layer, const Tiling& tiling);

}  // namespace gemmet::detail::cuda::depthwise
