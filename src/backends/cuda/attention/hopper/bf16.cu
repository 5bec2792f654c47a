#include "backends/cuda/attention/hopper/kernel.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

Launcher<Params> bf16_launcher(int shape) { return launcher_for<__nv_bfloat16>(shape); }

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
