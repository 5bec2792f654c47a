#pragma once

#include <array>

#include "backends/cuda/attention/backward/tiling.hpp"

namespace gemmet::detail::cuda {

/// Where a tiling's arrays lie. Two words come first, and then the turns.
struct BackwardWorkspace {
  BackwardWorkspace(const AttentionBackwardProblem& problem, const BackwardTiling& tiling);

  std::size_t statistics;
  /// 0 for none.
  std::array<std::size_t, 3> sums{};
  std::size_t packed_mask = 0;
  std::size_t bytes;
};

/// The part that is known at planning.
kernels::attention_backward::TensorParams tensor_params(const AttentionBackwardProblem& problem,
                                                        const BackwardKernel& kernel,
                                                        const BackwardTiling& tiling,
                                                        const DeviceTraits& device);
/// Adds a run's scalars and pointers.
void bind(kernels::attention_backward::TensorParams& params, const BackwardWorkspace& workspace,
          const AttentionBackwardArguments& arguments);

}  // namespace gemmet::detail::cuda
