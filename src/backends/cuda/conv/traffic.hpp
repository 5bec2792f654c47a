#pragma once

// The memory traffic that the cost models of 2-D convolutions count.

#include <algorithm>

#include "families/conv.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

inline double microseconds_to_move(double bytes, const DeviceTraits& device) {
  return 1e6 * bytes / device.bytes_per_second;
}

/// Each operand once, without the rows of x that a stride skips.
inline double bytes_moved(const ConvProblem& problem) {
  const double share =
      static_cast<double>(problem.w.size(2)) / static_cast<double>(problem.window.at(2).stride);
  return (distinct_bytes(problem.x) * std::min(share, 1.0)) + distinct_bytes(problem.w) +
         distinct_bytes(problem.out) + (problem.residual ? distinct_bytes(problem.residual) : 0);
}

}  // namespace gemmet::detail::cuda
