#pragma once

namespace gemmet::detail::cuda::kernels {

/// Each operand's stride in one dimension. An absent operand's is 0.
struct ConvStrides {
  int x = 0;
  int w = 0;
  int bias = 0;
  int residual = 0;
  int out = 0;
};

/// One spatial dimension of a convolution whose offsets fit 32 bits.
struct ConvAxis {
  ConvStrides strides;
  /// Of x, of out and of the filter.
  int size = 0;
  int outputs = 0;
  int taps = 0;
  int stride = 0;
  int dilation = 0;
  /// The leading padding.
  int before = 0;
};

}  // namespace gemmet::detail::cuda::kernels
