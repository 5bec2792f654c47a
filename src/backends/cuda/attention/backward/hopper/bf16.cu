#include "backends/cuda/attention/backward/hopper/kernel.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

Launcher<WithLoops<HopperParams>> hopper_bf16_launcher(const TensorParams& params) {
  return launcher_for<__nv_bfloat16>(params);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
