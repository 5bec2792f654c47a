#pragma once

#include "backends/cuda/conv/gradients/merge.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread's item is some filters of one group, by this many of their (channel, tap) pairs.
inline constexpr int item_addends = 9;
inline constexpr int wide_item_filters = 4;
/// A pixel's offsets and bounds are worked out once for this many images.
inline constexpr int images_per_pixel = 8;

struct DirectFilterGradientParams {
  struct Axis {
    Divisor outputs;
    Divisor taps;
    std::int64_t size = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t before = 0;
    std::int64_t x_stride = 0;
    std::int64_t dout_stride = 0;
  };

  const void* x = nullptr;
  const void* dout = nullptr;
  /// With one split, the kernel writes dw itself.
  MergeParams merge;
  /// The last of the problem's comes first.
  Axis axes[3];
  std::int64_t images = 0;
  std::int64_t x_image_stride = 0;
  std::int64_t dout_image_stride = 0;
  std::int64_t x_channel_stride = 0;
  std::int64_t dout_channel_stride = 0;
  /// Of one group.
  std::int64_t channels = 0;
  std::int64_t filters = 0;
  Divisor taps;

  /// The sizes that an item's index is decomposed by.
  Divisor filter_tiles;
  Divisor groups;
  std::int64_t items = 0;
  /// The pixels of dout, once for each batch of `images_per_pixel`.
  std::int64_t pixels = 0;
  std::int64_t split_pixels = 0;
  /// The threads that share an item's pixels.
  int lanes_log = 0;
  /// Whether neighbouring threads take neighbouring pixels, rather than items.
  bool lanes_are_inner = false;
};

Launcher<DirectFilterGradientParams> direct_filter_gradient_launcher(DType dtype, bool is_wide);

}  // namespace gemmet::detail::cuda::kernels
