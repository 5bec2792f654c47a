#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/groups.cuh"
#include "backends/cuda/experts/take.hpp"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

/// A warp copies a row.
__global__ void copy_taken_rows(const __grid_constant__ TakeParams params) {
  constexpr int batch = 4;
  pdl_wait_and_trigger();
  const std::int64_t rows = routed_rows(params.groups, params.fault);
  for (std::int64_t row = global_thread_index() / 32; row < rows; row += grid_threads() / 32) {
    const uint4* const from =
        static_cast<const uint4*>(params.x) +
        (taken_row(params.take, row, params.tokens, params.fault) * params.row_stride);
    uint4* const to = static_cast<uint4*>(params.out) + (row * params.row_size);
    for (std::int64_t first = threadIdx.x % 32; first < params.row_size; first += 32 * batch) {
      uint4 vectors[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) vectors[i] = from[min(first + (32 * i), params.row_size - 1)];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + (32 * i) < params.row_size) to[first + (32 * i)] = vectors[i];
      }
    }
  }
}

}  // namespace

cudaError_t launch_take(const TakeParams& params, const Target& target, cudaStream_t stream) {
  return launch(copy_taken_rows, grid_for_threads(32 * params.groups.rows), 0, target, stream,
                params);
}

}  // namespace gemmet::detail::cuda::kernels::experts
