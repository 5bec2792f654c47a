#include "backends/cuda/conv/depthwise/kernel.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

Launcher<Params> f32_launcher(bool is_planar, int run) {
  return launcher_for<float>(is_planar, run);
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
