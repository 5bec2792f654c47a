#pragma once

// Max pooling with taps, and its gradient, for dense NCHW planes at a stride of 1. Many windows
// reach each pixel, so a block holds whole planes in shared memory.

#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// For each pixel of a block's planes, which are as large as x's or out's, whichever is larger.
inline constexpr int unit_stride_pixel_bytes = 9;

struct UnitStrideParams {
  /// Every window has a pixel of x.
  struct Axis {
    Divisor size;
    Divisor outputs;
    Divisor taps;
    int before = 0;
  };

  /// Or dx and dout.
  void* x = nullptr;
  void* out = nullptr;
  void* taps = nullptr;
  std::int64_t planes = 0;
  int block_planes = 0;
  int block_pixels = 0;
  Axis rows;
  Axis columns;
};

struct UnitStrideGradientParams : UnitStrideParams {
  IndexFault fault;
};

/// Null for f64.
Launcher<UnitStrideParams> unit_stride_launcher(DType dtype);
Launcher<UnitStrideGradientParams> unit_stride_gradient_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
