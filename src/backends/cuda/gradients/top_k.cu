#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gradients/params.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

__global__ void __launch_bounds__(block_threads)
    top_k_gradient(const __grid_constant__ TopKGradientParams params) {
  pdl_wait_and_trigger();
  for (std::int64_t i = global_thread_index(); i < params.places.count; i += grid_threads()) {
    const TopKGradientParams::Offsets at = params.places.offsets(i);
    const std::int64_t index = params.indices.at_offset(at.indices);
    const auto move = [&](auto bits) {
      using Bits = decltype(bits);
      static_cast<Bits*>(params.dx)[at.dx + (index * params.step)] =
          static_cast<const Bits*>(params.dout)[at.dout];
    };
    if (index < 0 || index >= params.length) {
      params.fault.report(BadIndex::gather);
    } else if (params.element_bytes == 2) {
      move(std::uint16_t{});
    } else if (params.element_bytes == 4) {
      move(std::uint32_t{});
    } else {
      move(std::uint64_t{});
    }
  }
}

}  // namespace

cudaError_t launch_top_k_gradient(const TopKGradientParams& params, const Target& target,
                                  cudaStream_t stream) {
  return launch(top_k_gradient, grid_for_threads(params.places.count), 0, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels
