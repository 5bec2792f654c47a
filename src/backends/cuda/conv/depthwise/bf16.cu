#include "backends/cuda/conv/depthwise/kernel.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

Launcher<Params> bf16_launcher(bool is_planar, int run) {
  return launcher_for<__nv_bfloat16>(is_planar, run);
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
