#pragma once

// The parameters of the mosaic kernels, which run thin 16-bit groups and their gradients on tensor
// cores. Filter gradients also run in TF32, and in f32 on CUDA cores.
//
// A batch is laid out as a mosaic: its images side by side and one below another, with gaps of
// zeros between them that serve as padding. That makes one large image, however small the planes.
// A block streams a band of its rows through shared memory, for a tile of its columns and a slice
// of the channels. A warp takes a strip of 16 places, and keeps the rows that a filter spans in
// registers, so each row is read from shared memory once.
//
// An MMA's tile is an octet of channels by an octet of filters, whatever groups they are in, and
// it multiplies the gaps too. As 0 times NaN is NaN, a result that is NaN is computed again by a
// plain loop.
//
// A depthwise layer uses an eighth of such a tile. So for wide filters the columns are paired: an
// octet is four channels of two neighbouring columns, and an MMA does twice the work.

#include <climits>

#include "backends/cuda/conv/gradients/merge.hpp"

namespace gemmet::detail::cuda::kernels::mosaic {

inline constexpr int octet = 8;
/// A place is a column, or a pair of them.
inline constexpr int strip_places = 16;
/// The rows of y in one stage of the pipeline.
inline constexpr int stage_rows = 4;
inline constexpr int most_stages = 4;
/// The offset of a pixel that lies in no image.
inline constexpr int nowhere = INT_MIN;

/// A warp's tile of registers. A unit is an octet of x, under one of the filter's places, in one
/// phase of the rows' stride. So a 3x3 depthwise filter has 3 units, or 6 at a stride of 2.
struct Shape {
  int units;
  /// The rows of y that one row of x meets.
  int rows;
  /// Of y.
  int octets;
  /// What an SM's registers hold.
  int resident_warps;
  bool is_paired = false;
  /// Whether it multiplies f32 on CUDA cores.
  bool is_strict = false;
};
inline constexpr Shape conv_shapes[] = {{3, 3, 1, 24},      {6, 3, 1, 20}, {5, 5, 1, 20},
                                        {12, 3, 1, 16},     {7, 7, 1, 16}, {3, 5, 1, 24, true},
                                        {4, 7, 1, 16, true}};
inline constexpr Shape filter_gradient_shapes[] = {{6, 3, 1, 20},       {6, 5, 1, 16},
                                                   {6, 3, 2, 16},       {8, 7, 1, 12},
                                                   {4, 5, 1, 20, true}, {4, 7, 1, 16, true}};
inline constexpr Shape f32_filter_gradient_shapes[] = {
    {6, 3, 1, 20}, {6, 3, 2, 12}, {6, 3, 1, 12, false, true}, {6, 2, 1, 12, false, true}};
/// Wider filters are bound by their MMAs, and gain nothing by reading dout once.
inline constexpr Shape backward_shapes[] = {{3, 3, 1, 20}};

/// Maps a mosaic's rows, or its columns, to an operand's.
struct Axis {
  /// From one image to the next.
  Divisor period;
  /// A dilation of d makes d images of each one, the phases, which have every dth row.
  Divisor phases;
  /// In a data gradient, the forward call's stride. There are zeros between the pixels.
  Divisor upsampling;
  /// The leading padding, which may be negative.
  int before = 0;
  int images = 0;
  int image_stride = 0;
  int size = 0;
  int stride = 0;
};

/// x, or y: a convolution's out, or a filter gradient's dout. In shared memory a row of the tile
/// lies as [place][octet], with an XOR swizzle. A slot is one column's part of an octet.
struct Image {
  void* data = nullptr;
  Axis rows;
  Axis columns;
  int channels = 0;
  int channel_stride = 0;
  /// 1 if the columns are paired.
  int pairing = 0;
  /// In a slice, and in a bundle: the fewest groups whose channels and filters are whole octets.
  Divisor octets;
  Divisor bundle_octets;
  Divisor tile_columns;
  /// The filter's stride. Each phase's columns lie together, which keeps ldmatrix free of
  /// conflicts.
  Divisor column_phases;
  int phase_pitch = 0;
  int swizzle_shift = 0;
  int swizzle_mask = 0;
  /// f32 has no transposing ldmatrix, and is read word by word. So its rows keep the operand's
  /// order, with these padded strides and no swizzle, and a slot that is a vector is half an octet.
  int place_bytes = 0;
  int channel_bytes = 0;
  int slots = 0;
  int row_bytes = 0;
  /// In bytes, from the start of shared memory.
  int table_offset = 0;
  int stages_offset = 0;
  /// Whether slots are aligned vectors in global memory too. Otherwise they move element by
  /// element.
  bool has_vectors = false;
  /// Whether neighbouring threads take neighbouring columns, rather than octets.
  bool is_planar = false;
};

/// What the kernels share. Every offset fits 32 bits.
struct Tiled {
  Image x;
  Image y;
  int row_taps = 0;
  int column_taps = 0;
  int row_stride = 0;
  int column_dilation = 0;
  /// The sizes that a unit's index is decomposed by, and the units of a bundle.
  Divisor filter_places;
  Divisor row_phases;
  int units = 0;
  int group_channels = 0;
  Divisor group_filters;

  /// The sizes that a block's index is decomposed by.
  Divisor slices;
  Divisor column_tiles;
  int band_rows = 0;
  /// Of y's mosaic.
  int rows = 0;
  /// A strip's warps.
  Divisor jobs;
  int strips = 0;
  int stages = 0;

  int blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  DType dtype = DType::f16;
};

/// A convolution with a bias. A data gradient is one too, with negative strides over the taps.
struct ConvParams : Tiled {
  struct FilterStrides {
    int first = 0;
    int group = 0;
    int filter = 0;
    int channel = 0;
    int row = 0;
    int column = 0;
  };

  const void* w = nullptr;
  const void* bias = nullptr;
  FilterStrides w_strides;
  int bias_stride = 0;
};

/// Each strip of each band is a split, or one for each column of a pair.
struct FilterGradientParams : Tiled {
  MergeParams merge;
  /// The sizes that a job's index is decomposed by, and the bundles of a slice.
  Divisor unit_tiles;
  Divisor octet_tiles;
  int bundles = 0;
  /// Blocks share out a slice's jobs if they are too many, and a filter's rows likewise.
  Divisor parts;
  Divisor passes;
};

/// Both gradients in the data gradient's geometry. Each has dout as its x. For dw, y is the forward
/// call's x, which lies as dx does, and the sums are those of the flipped and transposed filter.
struct BackwardParams {
  ConvParams dx;
  FilterGradientParams dw;
  /// From dw's first element to its last tap.
  std::int64_t flip_bytes = 0;
};

/// `shape` is an index into the kernel's table. Null if the kernel cannot be loaded.
Launcher<ConvParams> conv_launcher(DType dtype, int shape);
Launcher<FilterGradientParams> filter_gradient_launcher(DType dtype, int shape);
Launcher<BackwardParams> backward_launcher(DType dtype, int shape);

}  // namespace gemmet::detail::cuda::kernels::mosaic
