#pragma once

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/conv/axis.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread has this many neighbouring channels of this many neighbouring pixels in a row.
inline constexpr int depthwise_channels = 4;
inline constexpr int depthwise_pixels = 4;
/// The most threads of a block along the channels, and the most taps in a filter.
inline constexpr int depthwise_most_lanes = 32;
inline constexpr int depthwise_most_taps = 81;

/// One filter a channel, over channels-last images. Every offset fits 32 bits.
/// The alignment allows 16-byte parameter loads. Without them, ptxas gives the f32 kernels of
/// width 3 enough registers to lose a block an SM: check `cuobjdump -res-usage` after a change.
struct alignas(16) DepthwiseParams {
  const void* x = nullptr;
  const void* w = nullptr;
  Epilogue epilogue;
  ConvStrides image_strides;
  ConvStrides channel_strides;
  ConvStrides row_strides;
  ConvStrides column_strides;
  int images = 0;
  int channels = 0;
  int height = 0;
  int width = 0;
  int window_rows = 0;
  int row_stride = 0;
  int row_dilation = 0;
  int top = 0;
  int left = 0;
  int out_width = 0;
  Divisor out_height;
  /// A run is one thread's `depthwise_pixels` outputs.
  Divisor runs_per_row;
  /// The threads of a block along the channels.
  Divisor lanes;
};

/// Null where there is no kernel for this width of window and stride along a row.
Launcher<DepthwiseParams> depthwise_launcher(DType dtype, std::int64_t window, std::int64_t stride);

}  // namespace gemmet::detail::cuda::kernels
