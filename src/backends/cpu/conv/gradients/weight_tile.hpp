#pragma once

// The register tiles of a filter gradient, in f32. A tile is one tap of a few channels by a panel
// of filters, and its k is a list of runs of pixels. x is read where it lies, and dout is packed.

#include "backends/cpu/conv/microkernel.hpp"

namespace gemmet::detail::cpu {

/// Evenly spaced pixels of x, from an offset in elements, and as many rows of packed dout.
struct PixelRun {
  std::int64_t x;
  std::int64_t row;
  std::int64_t count;
};

struct WeightTile {
  /// The tile's first channel, or where columns share out the channels, its first column's.
  const float* x = nullptr;
  std::int64_t channel_stride = 0;
  std::int64_t pixel_stride = 0;
  /// A row a pixel, each a whole panel wide.
  const float* dout = nullptr;
  std::span<const PixelRun> runs;
  std::int64_t columns = 0;
  /// For a block-diagonal product: the channels of a group, and the tile's first among them.
  std::int32_t group_width = 1;
  std::int32_t first_channel = 0;
  /// A row a channel, each of whole vectors.
  float* sums = nullptr;
  std::int64_t sums_pitch = 0;
  bool adds_to_sums = false;
};

class WeightKernels {
 public:
  WeightKernels(int lanes, Product product);

  std::int64_t lanes() const { return lanes_; }
  std::int64_t panel_width() const { return panel_width_; }
  /// A dense tile has any number of channels up to this. The others have a power of two.
  std::int64_t most_channels() const { return most_channels_; }

  void multiply(const WeightTile& tile, std::int64_t channels) const {
    kernels_[channels - 1][(tile.columns - 1) / lanes_](&tile);
  }

  /// By channels and vectors, each less one.
  using Table = std::array<std::array<void (*)(const WeightTile*), 4>, tile_rows>;

 private:
  int lanes_;
  int panel_width_;
  int most_channels_;
  Table kernels_;
};

}  // namespace gemmet::detail::cpu
