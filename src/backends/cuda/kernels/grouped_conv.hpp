#pragma once

#include "backends/cuda/kernels/conv_axis.hpp"
#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/target.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels {

/// The kernel moves channels and filters in quads: 4 of them, or 8 bytes.
inline constexpr int quad_size = 4;
inline constexpr int quad_bytes = 8;
/// A block has up to this many pixels, one a thread, by this many filters.
inline constexpr int grouped_pixels = 128;
inline constexpr int grouped_filters = 32;
/// Every card from Ampere on gives a block this much.
inline constexpr int grouped_most_shared_bytes = 96 * 1024;

/// How one dimension of out is cut into tiles, and how much of x a tile reads.
struct GroupedTiles {
  Divisor count;
  Divisor size;
  Divisor patch;
};

/// A 2-D convolution of channels-last 16-bit images. Every offset fits 32 bits.
struct GroupedConv {
  Formula formula;
  /// For b, the stride of the filters.
  Each<int> image_strides;
  ConvAxis rows;
  ConvAxis columns;
  int images = 0;
  int groups = 0;
  int group_filters = 0;
  Divisor group_quads;
  Divisor window_columns;

  /// A block's slab is some whole groups, or one of the `parts` of a group's filters.
  int slab_groups = 0;
  int part_filters = 0;
  Divisor parts;
  Divisor slabs;
  int tile_images = 0;
  GroupedTiles down;
  GroupedTiles across;
  int tiles = 0;
  /// How many threads, as a power of two, share a pixel of the patch.
  int patch_lanes_log = 0;
  /// The bytes from one pixel of the patch to the next.
  int pixel_pitch = 0;
  /// An MMA takes four quads of k.
  int steps = 0;

  /// The layout of shared memory, in bytes. Odd numbers of 32 bytes keep rows in different banks.
  static constexpr int staging_pitch = grouped_filters + 4;
  GEMMET_INLINE int filter_pitch() const { return (steps | 1) * 4 * quad_bytes; }
  GEMMET_INLINE int filters_offset() const { return grouped_pixels * staging_pitch * 4; }
  GEMMET_INLINE int table_offset() const {
    return filters_offset() + (slab_groups * part_filters * filter_pitch());
  }
  GEMMET_INLINE int patch_offset() const { return table_offset() + (steps * 4 * 4); }
  GEMMET_INLINE int patch_pixels() const {
    return tile_images * static_cast<int>(down.patch.value * across.patch.value);
  }
  GEMMET_INLINE int shared_bytes() const { return patch_offset() + (patch_pixels() * pixel_pitch); }
};

/// The device is current.
Launcher<GroupedConv> grouped_conv_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
