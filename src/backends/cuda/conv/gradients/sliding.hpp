#pragma once

#include "backends/cuda/conv/axis.hpp"
#include "backends/cuda/conv/gradients/merge.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread's piece of dout is a run of this many columns, down a band of rows.
inline constexpr int sliding_run = 4;

/// The taps that a thread sums, and the columns of x between the outputs of its run.
struct SlidingShape {
  int rows;
  int columns;
  int step;
};
inline constexpr SlidingShape sliding_shapes[] = {
    {3, 3, 1}, {5, 5, 1}, {7, 7, 1}, {2, 3, 2}, {3, 5, 2}};

/// Every offset fits 32 bits.
struct SlidingParams {
  /// Outputs that are `phases` apart meet the same pixel under taps that are `tap_step` apart.
  struct Axis : ConvAxis {
    Divisor phases;
    Divisor tap_step;
    /// Runs or bands, in all phases together.
    Divisor pieces;
    /// The threads' tiles of taps.
    Divisor tiles;
  };

  const float* x = nullptr;
  const float* dout = nullptr;
  MergeParams merge;
  ConvStrides image_strides;
  ConvStrides channel_strides;
  Axis rows;
  Axis columns;
  int band_rows = 0;
  Divisor group_channels;
  Divisor group_filters;
  /// A thread's item is a tile of the taps of one of these pairs of a filter and a channel.
  Divisor pairs;
  int items = 0;
  int pieces = 0;
  int split_pieces = 0;
  /// The threads that share an item's pieces.
  int lanes_log = 0;
  /// Whether neighbouring threads take neighbouring pieces, rather than items.
  bool lanes_are_inner = false;
};

/// `shape` is an index into the table.
Launcher<SlidingParams> sliding_launcher(int shape);

}  // namespace gemmet::detail::cuda::kernels
