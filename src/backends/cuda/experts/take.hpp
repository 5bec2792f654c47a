#pragma once

// Copies the 16-bit rows that `take` names into dense ones, which TMA can then load and multicast.
// Unlike a gather it stops at the last end, past which `take` may hold anything.

#include "backends/cuda/common/target.hpp"
#include "backends/cuda/experts/groups.hpp"

namespace gemmet::detail::cuda::kernels::experts {

/// Sizes and strides count vectors of 16 bytes.
struct TakeParams {
  Groups groups;
  Indices take;
  IndexFault fault;
  const void* x = nullptr;
  void* out = nullptr;
  /// x's rows, at least 1.
  std::int64_t tokens = 0;
  std::int64_t row_stride = 0;
  std::int64_t row_size = 0;
};

cudaError_t launch_take(const TakeParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::experts
