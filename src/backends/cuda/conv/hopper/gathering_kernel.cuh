#pragma once

// A convolution for Hopper as an implicit GEMM on tensor cores, in 16 bits or TF32. It gathers x
// from any layout and alignment and stores to any, so NCHW, odd planes and odd channels need no
// copy. A block takes one tile, and a cluster may split its k.

#include "backends/cuda/conv/hopper/epilogue.cuh"
#include "backends/cuda/conv/hopper/launch.cuh"
#include "backends/cuda/conv/hopper/mainloop.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

template <class Config, class P>
__global__ void __launch_bounds__(Config::threads, Config::most_blocks)
    conv(const __grid_constant__ P all) {
  const Params& params = common_part(all);
  const Work work{params, Config::block_m, Config::block_n};
  if constexpr (Config::has_filter_map) {
    if (uniform_warp_index() == 0 && elect_one()) {
      prefetch_tensor_map(all.w);
#pragma unroll 1
      for (int stage = 0; stage <= params.lookahead; ++stage) {
        Mbarrier::at(Config::tables(work).full[stage]).init(1);
      }
    }
  }
  prefetch_filters<Config>(params, work);
  tabulate_pixels<Config>(params, work);
  tabulate_k<Config>(params, work, 0, ((params.lookahead / k_table_blocks) + 1) * k_table_blocks);
  __syncthreads();
  pdl_wait_and_trigger();

  const std::uint32_t bias = load_bias(params, work);
  typename Config::Accumulators acc = {};
  mainloop<Config>(acc, all, work);
  finish_tile<Config>(acc, params, work, bias);
}

template <class Bits, class P>
struct GatheringKernels {
  template <int TileIndex>
  static constexpr auto of =
      conv<KernelConfig<Bits, TileIndex, std::is_same_v<P, FilterMapParams>>, P>;
};

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
