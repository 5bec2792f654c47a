#pragma once

// Max pooling with taps, and its gradient, where dense NCHW rows of 16-bit numbers are halved: the
// window is 2 or 3 wide, at a stride of 2. A thread takes one aligned vector of a row of x.

#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct HalvingParams {
  /// Or dx and dout.
  void* x = nullptr;
  void* out = nullptr;
  void* taps = nullptr;
  int threads = 0;
  /// In a row of x.
  Divisor vectors;
  /// Of threads in a plane: one a row of out, or one for two rows of dx.
  Divisor rows;
  int height = 0;
  int out_height = 0;
  int row_taps = 0;
  Divisor row_stride;
  int top_padding = 0;
  int column_taps = 0;
  /// Only a window of 3 has any.
  bool has_left_padding = false;
};

struct HalvingGradientParams : HalvingParams {
  IndexFault fault;
};

Launcher<HalvingParams> halving_launcher(DType dtype);
Launcher<HalvingGradientParams> halving_gradient_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
