#pragma once

#include "backends/cuda/conv/axis.hpp"

namespace gemmet::detail::cuda::depthwise {

/// A depthwise convolution as the kernel runs it: its rows and columns need not be the caller's.
struct Layer {
  kernels::ConvStrides image_strides;
  /// w's is the stride between filters.
  kernels::ConvStrides channel_strides;
  kernels::ConvAxis rows;
  kernels::ConvAxis columns;
  /// The columns' dilation in planes, which are not cut into phases that way: those would use only
  /// a part of each sector.
  int tap_gap = 1;
  int images = 0;
  /// Of out.
  int channels = 0;
  int multiplier = 1;
  int element_bytes = 0;
  /// Of each operand's first element, in elements.
  kernels::ConvStrides alignments;
  /// x's whole 16-byte vectors, if it is dense and aligned, and else 0.
  int dense_vectors = 0;
  bool has_bias = false;
  bool has_residual = false;
  bool has_epilogue = false;

  bool is_planar() const { return channel_strides.x != 1; }
  int per_vector() const { return 16 / element_bytes; }
};

}  // namespace gemmet::detail::cuda::depthwise
