// The Hopper convolution in TF32 that gathers x, and loads w by TMA.

#include "backends/cuda/conv/hopper/gathering_kernel.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

Launcher<FilterMapParams> filter_map_conv_launcher(int tile) {
  return launcher_among<FilterMapParams, GatheringKernels<std::uint32_t, FilterMapParams>>(tile);
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
