#pragma once

#include <memory>

#include "backends/cpu/attention/tile_kernel.hpp"
#include "plan/plan.hpp"

namespace gemmet::detail::cpu::attention {

struct TileKernels {
  /// A row is one head of one query.
  std::int64_t tile_rows;
  /// A tile of up to so many rows takes the first kernel. A kernel that no tile takes is null.
  std::int64_t few_rows;
  std::unique_ptr<const TileKernel> for_few;
  std::unique_ptr<const TileKernel> for_many;
};

/// Shares out tiles among the threads, and splits their keys where there are too few tiles.
Offer tiled_plan(std::string name, const AttentionProblem& problem, TileKernels kernels);

}  // namespace gemmet::detail::cpu::attention
