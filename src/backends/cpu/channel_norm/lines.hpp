#pragma once

// A channel norm's passes, a line at a time. A line is up to `row_capacity` evenly spaced elements.
// A tile is some lines of a few channels, and one thread takes it whole.

#include "backends/common/channel_norm/params.hpp"
#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu {

struct LineTiling {
  /// The dimension that a line starts along, and the one that lines follow one another along.
  int along = 2;
  int across = 2;
  /// The most that a line has of `across`.
  std::int64_t line_step = 1;
  /// The most channels in a tile, and how many neighbours in a line share each, unless it is
  /// planar.
  std::int64_t channels = 1;
  std::int64_t repeats = 1;
  /// Tiles are [images, channel_tiles, parts], where the parts share out `across`.
  std::int64_t images = 1;
  std::int64_t channel_tiles = 1;
  std::int64_t parts = 1;
  /// Whether the backward passes stream from DRAM.
  bool prefetches = false;
  /// For x's dtype, and for dresidual's.
  LoadRow load = nullptr;
  StoreRow store = nullptr;
  StoreRow store_dresidual = nullptr;

  /// Whether a line lies within one channel's plane.
  bool is_planar() const { return along == across; }
};

/// Runs one tile, of a pass that is no merge.
using TileKernel = void (*)(channel_norm::Pass, const channel_norm::Params*, const LineTiling*,
                            std::int64_t tile);
TileKernel tile_kernel(DType dtype, bool is_planar);

}  // namespace gemmet::detail::cpu
