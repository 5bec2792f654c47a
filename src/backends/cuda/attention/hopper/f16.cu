#include "backends/cuda/attention/hopper/kernel.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

Launcher<Params> f16_launcher(int shape) { return launcher_for<__half>(shape); }

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
