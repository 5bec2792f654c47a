// The Hopper convolution that gathers both x and w.

#include "backends/cuda/conv/hopper/gathering_kernel.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

Launcher<Params> conv_launcher(DType dtype, int tile) {
  return dtype == DType::f32
             ? launcher_among<Params, GatheringKernels<std::uint32_t, Params>>(tile)
             : launcher_among<Params, GatheringKernels<std::uint16_t, Params>>(tile);
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
