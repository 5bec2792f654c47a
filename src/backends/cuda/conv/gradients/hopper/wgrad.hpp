#pragma once

// The Hopper filter gradient's parameters. It is an implicit GEMM whose m counts filters, whose n
// counts each tap's channels, and whose k counts the output pixels of all images.

#include <cuda.h>

#include "backends/cuda/conv/gradients/merge.hpp"
#include "backends/cuda/conv/hopper/conv.hpp"

namespace gemmet::detail::cuda::kernels::hopper_wgrad {

/// TMA loads boxes of this many pixels and as many channels. One of x is at one tap.
inline constexpr int box_side = 64;
inline constexpr int box_bytes = 2 * box_side * box_side;
/// Of a tile. A warpgroup takes one box of dout and all those of x.
inline constexpr int most_filter_boxes = 2;
inline constexpr int most_x_boxes = 4;
inline constexpr int most_stages = 8;
inline constexpr int barrier_bytes = 1024;

struct Params {
  CUtensorMap x{};
  CUtensorMap dout{};
  MergeParams merge;
  /// Of x and dout.
  DType dtype = DType::f16;

  int filters = 0;
  int channels = 0;
  Divisor channel_boxes;
  /// Over all the taps.
  int all_x_boxes = 0;
  Divisor window_columns;
  /// Of dout.
  Divisor columns;
  Divisor rows;
  hopper_conv::TmaAxis across;
  hopper_conv::TmaAxis down;
  /// Of the filters, the channels, the window's rows and its columns.
  int dw_strides[4] = {};
  /// Whether four neighbouring channels of dw are one aligned access.
  bool has_dw_vectors = false;

  /// The grid is a cluster's blocks by the tiles, and then `merge.splits`. Both ends split k.
  int filter_boxes = 1;
  int cluster_blocks = 1;
  Divisor x_tiles;
  int tiles = 0;
  int k_blocks = 0;
  int stages = 0;
  int shared_bytes = 0;
};

/// Null if the kernel cannot be loaded. The device is a Hopper, and current.
Launcher<Params> wgrad_launcher(int x_boxes);

}  // namespace gemmet::detail::cuda::kernels::hopper_wgrad
