#pragma once

#include <array>
#include <cstdint>

#include "plan/problem.hpp"

namespace gemmet::detail {

struct PoolingAxis {
  WindowAxis window;
  /// Of the image, and of out.
  std::int64_t size = 1;
  std::int64_t outputs = 1;
  PerSlot<std::int64_t> strides;
};

/// A pooling problem with exactly three spatial dimensions: depth, height and width.
struct Pooling {
  std::int64_t images = 1;
  std::int64_t channels = 1;
  PerSlot<std::int64_t> image_strides;
  PerSlot<std::int64_t> channel_strides;
  std::array<PoolingAxis, max_spatial_rank> axes;
  bool counts_padding = false;
};

inline Pooling pooling_of(const Problem& problem) {
  const int rank = problem.out.rank();
  Pooling pooling{problem.out.size(0),
                  problem.out.size(1),
                  strides_along(problem, 0),
                  strides_along(problem, 1),
                  {},
                  problem.window.counts_padding};
  for (int dim = 2; dim < rank; ++dim) {
    pooling.axes[static_cast<std::size_t>(dim + max_spatial_rank - rank)] = {
        problem.window.at(dim), problem.a.size(dim), problem.out.size(dim),
        strides_along(problem, dim)};
  }
  return pooling;
}

}  // namespace gemmet::detail
