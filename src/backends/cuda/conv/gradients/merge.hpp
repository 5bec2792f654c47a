#pragma once

// Split-K for filter gradients. Each split's sums lie in the workspace as [tap][filter][channel],
// and a second kernel adds them in a fixed order.

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct MergeParams {
  struct Offset {
    std::int64_t dw = 0;
  };

  void* dw = nullptr;
  /// f32, or f64 for f64.
  void* partials = nullptr;
  Factor alpha;
  /// From a weight's index in a split to its place in dw.
  Nest<Offset> weights;
  int splits = 1;
  /// The threads that share a weight's splits.
  int lanes_log = 0;
  DType dtype = DType::f32;
  bool accumulate = false;
};

cudaError_t launch_merge(const MergeParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
