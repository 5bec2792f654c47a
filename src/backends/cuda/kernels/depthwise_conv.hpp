#pragma once

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread has this many neighbouring channels of this many neighbouring pixels in a row.
inline constexpr int depthwise_channels = 4;
inline constexpr int depthwise_pixels = 4;
/// The most threads of a block that lie side by side in the channels, and the most taps.
inline constexpr int depthwise_most_lanes = 32;
inline constexpr int depthwise_most_taps = 81;

/// One filter a channel, over channels-last images. Every offset fits 32 bits.
struct DepthwiseConv {
  Formula formula;
  Each<int> image_strides;
  Each<int> channel_strides;
  Each<int> row_strides;
  Each<int> column_strides;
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
  Divisor runs_per_row;
  Divisor lanes;
};

/// Null where there is no kernel for this width of window and stride along a row.
Launcher<DepthwiseConv> depthwise_launcher(DType dtype, std::int64_t window, std::int64_t stride);

}  // namespace gemmet::detail::cuda::kernels
