#include "backends/cuda/attention/backward/hopper/kernel.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

Launcher<WithLoops<HopperParams>> hopper_f16_launcher(const TensorParams& params) {
  return launcher_for<__half>(params);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
