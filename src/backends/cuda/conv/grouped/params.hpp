#pragma once

// The grouped kernel's parameters. A vector is 16 bytes of one pixel's, or one tap's, channels.

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/conv/axis.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::grouped {

inline constexpr int most_stages = 3;
/// A warp's filters, its slice, are up to this many column tiles of 8.
inline constexpr int column_tiles = 4;
/// A warp's own shared memory has room to transpose its accumulators, and then its biases.
inline constexpr int exchange_bytes = 1152;
inline constexpr int warp_buffer_bytes = exchange_bytes + (4 * 8 * column_tiles);

/// The table of tap offsets runs this far beyond k.
inline constexpr int spare_tap_offsets = 6;

/// How w gets into shared memory.
enum class FilterLoad {
  /// By cp.async, as its channels are last.
  vectors,
  /// By cp.async and then a transpose in place, as it is dense, 3x3, and has its channels first.
  planes,
  /// Element by element.
  gather,
};

/// A 2-D convolution whose offsets fit 32 bits, and the accesses that its layouts allow.
struct Conv {
  /// For w, these step over the filters and over a filter's channels.
  ConvStrides image_strides;
  ConvStrides channel_strides;
  ConvAxis rows;
  ConvAxis columns;
  int images = 0;
  int groups = 0;
  /// Of one group.
  int channels = 0;
  int filters = 0;
  int element_bytes = 0;
  /// Groups that do not fill vectors may be bundled into one that does, with block-diagonal
  /// weights. These are the sizes of the caller's own groups.
  int own_channels = 0;
  Divisor own_filters{};
  /// The size of a cp.async of x: 16, 8 or 4. With 0, x is gathered through registers.
  int copy_bytes = 0;
  /// Whether a gather can take whole vectors of 32-bit words, each one pixel or two.
  bool gathers_words = false;
  FilterLoad filter_load = FilterLoad::gather;
  /// Whether neighbouring lanes store neighbouring filters, rather than pixels.
  bool stores_along_filters = false;
  /// The filters in one access of out: a vector, 2 or 1.
  int store_width = 1;
  bool has_addend_vectors = false;
  /// Whether the epilogue is at most a bias for each filter and a ReLU, with stores of whole
  /// vectors or along pixels.
  bool has_plain_epilogue = false;
  /// Whether f32 is multiplied on CUDA cores, and not as TF32.
  bool is_strict = false;

  GEMMET_INLINE bool is_bundled() const { return own_channels != channels; }
};

/// Deals a 2-D array out to some of a block's threads: each keeps one place in a row, and takes
/// every `step`th row.
struct Sweep {
  int first_thread = 0;
  int threads = 0;
  Divisor width;
  int step = 0;
};

/// The batch is stacked into one tall image, with rows of padding between its images, so that small
/// ones fill a tile together. A tile is a rectangle of that image's output, and its patch is the
/// rectangle of x that it reads.
struct Tiles {
  int count = 0;
  Divisor across;
  Divisor width;
  int height = 0;
  /// The rows from one image to the next, in the stacked x and in its output.
  Divisor x_period;
  Divisor out_period;
  int patch_width = 0;
  int patch_height = 0;
  /// The loads that a gather needs for one channel of a row of the patch.
  Divisor row_gathers;
};

/// The layout of shared memory, in bytes. The eight rows of an ldmatrix are an odd number of
/// vectors apart, in the patch as in the filters, and so have no bank conflicts.
struct SharedLayout {
  int filter_pitch = 0;
  int pixel_bytes = 0;
  /// What follows each `column_stride` pixels of the patch.
  int column_gap = 0;
  Divisor column_stride;
  int row_pitch = 0;
  int patch_bytes = 0;
  /// The warps' own buffers come first.
  int barriers = 0;
  int filters = 0;
  int patches = 0;
  int tap_offsets = 0;
  int bytes = 0;
};

/// A block is `warp_rows` by `warp_columns` warps. Each row has its own pixels of the tile, and
/// each column its own slice of the filters. The block's slices are its slab.
struct Params {
  const void* x = nullptr;
  const void* w = nullptr;
  Epilogue epilogue;
  Conv conv;
  Tiles tiles;
  SharedLayout shared;

  Divisor warp_rows;
  int warp_columns = 0;
  /// More warps, which only load patches. If there are none, the others do.
  int producer_warps = 0;
  /// The patches that a block holds.
  int stages = 0;
  /// A slice is 4, 2 or 1 whole groups, or one of the `parts` of a group's filters.
  int slice_groups = 0;
  Divisor group_filters;
  int part_filters = 0;
  Divisor parts;
  Divisor slabs;
  int slab_groups = 0;
  int slab_filters = 0;
  /// The blocks that share out one slab's tiles.
  int slab_blocks = 0;

  /// k runs over a group's vectors, which are padded with zeros, then over the window's columns,
  /// and innermost over its rows.
  Divisor group_vectors;
  Divisor window_rows;
  Divisor window_columns;
  int k_vectors = 0;
  /// Whether a warp's row tiles lie one below the other, so that a window of three rows slides down
  /// them in registers.
  bool slides = false;
  /// The copies that fill one group, and one pixel, of the patch.
  Divisor group_copies;
  Divisor pixel_copies;
  Sweep patch_sweep;
  Sweep filter_sweep;

  GEMMET_INLINE int consumer_warps() const {
    return static_cast<int>(warp_rows.value) * warp_columns;
  }
};

/// The warps of so many pixels that an SM has registers for: 128 or 96 a thread.
GEMMET_INLINE constexpr int resident_warps(int warp_pixels) { return warp_pixels == 64 ? 16 : 20; }

/// For warps of 32 pixels, or of 64 unless it is strict. The device is current.
Launcher<Params> launcher(DType dtype, bool is_strict, int warp_pixels);

}  // namespace gemmet::detail::cuda::kernels::grouped
