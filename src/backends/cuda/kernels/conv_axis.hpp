#pragma once

#include "backends/cuda/kernels/formula.hpp"

namespace gemmet::detail::cuda::kernels {

/// One spatial dimension of a convolution whose offsets fit 32 bits.
struct ConvAxis {
  Each<int> strides;
  int size = 0;
  int outputs = 0;
  int taps = 0;
  int stride = 0;
  int dilation = 0;
  int before = 0;
};

}  // namespace gemmet::detail::cuda::kernels
