#pragma once

// The Hopper convolution kernel's parameters. It is an implicit GEMM for each group, whose m counts
// the output pixels of all images, whose n counts filters, and whose k runs through one filter in
// the order of w's memory. Every offset is in elements, and fits 32 bits.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels::hopper_conv {

/// A k block is this many bytes of each pixel and each filter: one swizzled row of a tile.
inline constexpr int row_bytes = 128;
inline constexpr int max_splits = 8;
/// The k blocks that are tabulated at once. The table holds twice as many.
inline constexpr int k_table_blocks = 4;
/// The k blocks whose loads may be in flight.
inline constexpr int max_lookahead = (2 * k_table_blocks) - 1;
inline constexpr int most_shared_bytes = 227 * 1024;

/// A block's outputs.
struct Tile {
  int pixels;
  int filters;
  int warpgroups;

  constexpr int threads() const { return 128 * warpgroups; }
  constexpr int stage_bytes() const { return (pixels + filters) * row_bytes; }
  /// See Tables, in config.cuh.
  constexpr int table_bytes() const {
    const int k_table = 8 * 64 * 2 * k_table_blocks;
    return ((24 * pixels) + (16 * filters) + k_table + (8 * (max_lookahead + 1)) + 1023) / 1024 *
           1024;
  }
  /// What the registers allow an SM.
  constexpr int most_blocks() const {
    const int accumulators = pixels * filters / threads();
    return (accumulators <= 32 ? 6 : (accumulators <= 64 ? 4 : 2)) / warpgroups;
  }
};

inline constexpr Tile tiles[] = {{64, 32, 1},  {64, 64, 1},   {64, 128, 1},  {128, 32, 1},
                                 {128, 64, 2}, {128, 128, 2}, {128, 192, 2}, {128, 256, 2}};

/// A place in x, or the distance between two. `position` packs a row and a column of the padded
/// image into two bit fields, so that one addition moves both.
struct alignas(8) Place {
  int offset = 0;
  std::uint32_t position = 0;
};

/// The three dimensions that m or k runs through, innermost first.
struct Walk {
  int count = 0;
  Divisor sizes[2];
  Place steps[3];
};

/// Tests both fields of a position at once. Each has a guard bit above it, which adding `first`
/// sets from the image's first row or column on, and adding `end` sets past its last.
struct Bounds {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  std::uint32_t guards = 0;
  /// The position of a pixel or a k that does not exist.
  std::uint32_t outside = 0;
};

/// The pitch of a line of accumulators in shared memory, in floats. Its skew keeps their stores
/// free of bank conflicts.
GEMMET_INLINE constexpr int pitch_of_pixels(int filters) { return filters + 8; }
GEMMET_INLINE constexpr int pitch_of_filters(int pixels) { return pixels + 4; }

/// How the epilogue goes through a tile: by lines, which are along out's contiguous dimension.
struct Lines {
  /// Whether a line is one pixel's filters, and not one filter's pixels.
  bool are_pixels = false;
  /// The neighbours on a line that a thread stores at once: 4 or 1.
  int vector = 1;
  Divisor threads_per_line;
  int lines_per_pass = 0;
  int pitch = 0;
};

struct Params {
  const void* x = nullptr;
  const void* w = nullptr;
  Epilogue epilogue;
  DType dtype = DType::f16;
  /// Also the bias's and the residual's.
  DType out_dtype = DType::f16;

  Walk pixels;
  Walk k;
  Bounds bounds;
  /// Of the padded image's first element, which lies before x's.
  int x_origin = 0;
  int x_group_stride = 0;
  int w_filter_stride = 0;
  int w_k_stride = 0;
  /// Whether x is loaded along k, as NHWC suits, and not along the pixels.
  bool x_is_k_major = true;
  /// The bytes of one load.
  int x_piece = 0;
  int w_piece = 0;

  /// Of one group.
  int filters = 0;
  int groups = 1;
  /// For each dimension of `pixels`. The bias has none there.
  Addends<int> pixel_strides[3];
  Addends<int> filter_strides;
  Lines lines;

  /// The grid is the splits of each tile of filters of each tile of pixels, by the groups.
  int pixel_tiles = 0;
  Divisor filter_tiles;
  Divisor splits;
  int k_blocks = 0;
  int lookahead = 1;
  int shared_bytes = 0;
};

/// The columns or the rows, for TMA.
struct TmaAxis {
  int stride = 1;
  int dilation = 1;
  int before = 0;
};

/// For channels-last x and w that TMA loads. A k block is then a tap's block of channels, and of
/// `conv`'s addressing only the pixels and the outputs count.
struct TmaParams {
  CUtensorMap x{};
  /// Its dimensions are the channels, the filters and the taps.
  CUtensorMap w{};
  Params conv;
  /// k runs through all the taps of one slice of the channels before the next slice.
  Divisor slice_blocks;
  Divisor taps;
  Divisor window_columns;
  TmaAxis columns;
  TmaAxis rows;
  /// Of both boxes of a k block.
  int box_bytes = 0;
};

/// For TF32 filters that TMA loads, beside an x that the threads gather.
struct FilterMapParams {
  /// Its dimensions are k and the filters.
  CUtensorMap w{};
  Params conv;
  int box_bytes = 0;
};

/// For one of `tiles`, by its index. Null if the kernel cannot be loaded. The device is a Hopper,
/// and current.
Launcher<Params> conv_launcher(DType dtype, int tile);
Launcher<FilterMapParams> filter_map_conv_launcher(int tile);
Launcher<TmaParams> tma_conv_launcher(int tile);

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
