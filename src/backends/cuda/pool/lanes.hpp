#pragma once

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"

namespace gemmet::detail::cuda::kernels {

/// A thread works on 16 bytes' worth of channels, its lanes, which share all the arithmetic on
/// pixels. They are one aligned vector, or else lie `count` channels apart, so that neighbouring
/// threads' accesses coalesce in any layout.
struct LaneGroups {
  int channels = 1;
  Divisor count;
  /// Whether neighbouring threads take neighbouring groups, and not pixels.
  bool are_innermost = false;
  std::int64_t threads = 0;
};

}  // namespace gemmet::detail::cuda::kernels
