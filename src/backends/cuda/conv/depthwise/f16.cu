#include "backends/cuda/conv/depthwise/kernel.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

Launcher<Params> f16_launcher(bool is_planar, int run) {
  return launcher_for<__half>(is_planar, run);
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
