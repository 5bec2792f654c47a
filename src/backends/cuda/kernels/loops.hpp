#pragma once

#include <cstdint>

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct OutputLoop {
  Divisor size;
  Each<std::int64_t> strides;
  /// The window axis that this loop moves, if any.
  int axis = -1;
};

struct WindowLoop {
  std::int64_t taps;
  std::int64_t image_size;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t a_stride;
  std::int64_t b_stride;
};

/// A LoopNest, with the output loops innermost first.
struct Loops {
  Formula formula;
  OutputLoop loops[8];
  int rank = 0;
  std::int64_t outputs = 0;
  WindowLoop axes[3]{};
  std::int64_t depth = 0;
  std::int64_t a_depth_stride = 0;
  std::int64_t b_depth_stride = 0;
};

Launcher<Loops> loops_launcher(DType input, DType out);

}  // namespace gemmet::detail::cuda::kernels
