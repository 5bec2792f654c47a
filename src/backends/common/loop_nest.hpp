#pragma once

#include <array>
#include <cstdint>

#include "families/conv_transpose.hpp"
#include "families/matmul.hpp"

namespace gemmet::detail {

/// A GEMM or a convolution as nested loops, for the naive plans, which need no vendor or scratch.
/// Each output is the sum, over three window axes and `depth`, of an element of a times one of b.
struct LoopNest {
  struct Axis {
    /// The output loop that moves the window, or -1 when the axis is not in use.
    int loop = -1;
    WindowAxis window;
    std::int64_t taps = 1;
    std::int64_t image_size = 1;
    std::int64_t a_stride = 0;
    std::int64_t b_stride = 0;
    /// The window moves over an image whose pixels are this far apart, with nothing between them.
    std::int64_t upsampling = 1;
  };

  /// The loops over out, outermost first. Those that move the window have a stride of 0 in a.
  Dims sizes;
  MatmulOperands<Dims> strides;
  std::array<Axis, max_spatial_rank> axes;
  /// A GEMM's k, or the input channels of a group.
  std::int64_t depth = 1;
  std::int64_t a_depth_stride = 0;
  std::int64_t b_depth_stride = 0;
};

LoopNest loop_nest(const MatmulProblem& problem);
/// x stands as a, and w as b.
LoopNest loop_nest(const ConvProblem& problem);
LoopNest loop_nest(const ConvTransposeProblem& problem);

}  // namespace gemmet::detail
