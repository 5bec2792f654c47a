#pragma once

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/conv/axis.hpp"

namespace gemmet::detail::cuda::kernels {

/// The channels of a thread, where they are last and aligned. Otherwise it has one.
inline constexpr int strided_quad = 4;

/// A transposed 2-D depthwise convolution in f32, with no dilation. Every offset fits 32 bits.
struct StridedParams {
  struct Axis : ConvAxis {
    Divisor by_stride;
    Divisor by_outputs;
  };

  const float* x = nullptr;
  const float* w = nullptr;
  const float* bias = nullptr;
  float* out = nullptr;
  ConvStrides image_strides;
  /// w's is the stride between filters.
  ConvStrides channel_strides;
  Axis rows;
  Axis columns;
  /// The threads along the channels.
  Divisor channels;
  int images = 0;
  int thread_images = 0;
  int threads = 0;
  /// Whether neighbouring threads take neighbouring channels, rather than columns.
  bool channels_are_inner = false;
};

/// `reach` is the most taps along an axis that reach one pixel: 2 or 3.
Launcher<StridedParams> strided_launcher(int reach, bool has_quads);

}  // namespace gemmet::detail::cuda::kernels
