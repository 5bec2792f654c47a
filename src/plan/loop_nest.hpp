#pragma once

#include <array>
#include <cstdint>

#include "plan/problem.hpp"

namespace gemmet::detail {

/// A product or a convolution as plain loops, for the plans that need no vendor and no scratch.
/// Each output is the sum, over three window axes and a depth, of an element of a times one of b.
struct LoopNest {
  struct Axis {
    /// The output loop that moves the window, or -1 when the axis is not in use.
    int loop = -1;
    WindowAxis window;
    std::int64_t taps = 1;
    std::int64_t image_size = 1;
    std::int64_t a_stride = 0;
    std::int64_t b_stride = 0;
  };

  /// The loops over out, outermost first. Those that move the window have a stride of 0 in a.
  Dims sizes;
  PerSlot<Dims> strides;
  std::array<Axis, max_spatial_rank> axes;
  std::int64_t depth = 1;
  std::int64_t a_depth_stride = 0;
  std::int64_t b_depth_stride = 0;
};

LoopNest loop_nest(const Problem& problem);

}  // namespace gemmet::detail
