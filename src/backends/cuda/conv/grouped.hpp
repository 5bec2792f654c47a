#pragma once

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/conv/axis.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels {

/// The kernel loads and stores channels and filters in quads: vectors of 4 elements, or 8 bytes.
inline constexpr int quad_size = 4;
inline constexpr int quad_bytes = 8;
/// A block has up to this many pixels, one a thread, by this many filters.
inline constexpr int grouped_pixels = 128;
inline constexpr int grouped_filters = 32;
/// Every card from Ampere on allows a block this much shared memory.
inline constexpr int grouped_most_shared_bytes = 96 * 1024;

/// The tiles along one dimension of out, and the size of the patch of x that each reads.
struct GroupedTiles {
  Divisor count;
  Divisor size;
  Divisor patch;
};

/// A 2-D convolution of channels-last 16-bit images. Every offset fits 32 bits.
struct GroupedParams {
  const void* x = nullptr;
  const void* w = nullptr;
  Epilogue epilogue;
  /// For w, the stride of the filters.
  ConvStrides image_strides;
  ConvAxis rows;
  ConvAxis columns;
  int images = 0;
  int groups = 0;
  int group_filters = 0;
  Divisor group_quads;
  Divisor window_columns;

  /// A slab is the filters that one block holds: some whole groups, or one of the `parts` of a
  /// group's filters.
  int slab_groups = 0;
  int part_filters = 0;
  Divisor parts;
  Divisor slabs;
  int tile_images = 0;
  GroupedTiles down;
  GroupedTiles across;
  int tiles = 0;
  /// log2 of the threads that load one pixel of the patch.
  int patch_lanes_log = 0;
  /// The bytes from one pixel of the patch to the next.
  int pixel_pitch = 0;
  /// The k-steps of the main loop. One MMA takes four quads of k.
  int steps = 0;

  /// The layout of shared memory, in bytes. A pitch of an odd multiple of 32 bytes avoids bank
  /// conflicts.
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
Launcher<GroupedParams> grouped_conv_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
