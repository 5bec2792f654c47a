#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/even_ends.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

__global__ void __launch_bounds__(block_threads) even_ends(const EvenEndsParams params) {
  pdl_wait_and_trigger();
  for (std::int64_t group = global_thread_index(); group < params.groups; group += grid_threads()) {
    params.ends[group] = (group + 1) * params.rows;
  }
}

}  // namespace

Launcher<EvenEndsParams> even_ends_launcher() {
  return [](const EvenEndsParams& params, const Target& target, cudaStream_t stream) {
    return launch(even_ends, grid_for_threads(params.groups), 0, target, stream, params);
  };
}

}  // namespace gemmet::detail::cuda::kernels
