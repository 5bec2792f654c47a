#pragma once

// Max pooling with taps, and its gradient, for dense NCHW planes at a stride of 1. Many windows
// reach each pixel, so a block holds whole planes in shared memory.

#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread takes one pixel of so many planes, its lanes, which share the arithmetic on places.
inline constexpr int unit_stride_lanes = 4;
/// Of a lane's planes. The 96 KiB that they then take fit any card's shared memory.
inline constexpr int unit_stride_most_pixels = 2730;

struct UnitStrideParams {
  /// Every window has a pixel of x.
  struct Axis {
    Divisor size;
    Divisor outputs;
    int taps = 0;
    int before = 0;
  };

  /// Or dx and dout.
  void* x = nullptr;
  void* out = nullptr;
  void* taps = nullptr;
  int planes = 0;
  /// In a block. A plane counts with the larger of x's and out's height, and likewise its width.
  int lane_planes = 0;
  int lane_pixels = 0;
  Axis rows;
  Axis columns;
};

struct UnitStrideGradientParams : UnitStrideParams {
  IndexFault fault;
};

/// Null for f64. The device is current.
Launcher<UnitStrideParams> unit_stride_launcher(DType dtype);
Launcher<UnitStrideGradientParams> unit_stride_gradient_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
