// A convolution for Hopper as an implicit GEMM on tensor cores, in 16 bits or TF32. It gathers x
// from any layout and alignment and stores to any, so NCHW, odd planes and odd channels need no
// copy. A block takes one tile, and a cluster may split its k.

#include <utility>

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/hopper/epilogue.cuh"
#include "backends/cuda/conv/hopper/mainloop.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {
namespace {

template <class Config>
__global__ void __launch_bounds__(Config::threads, Config::most_blocks)
    conv(const __grid_constant__ Params params) {
  const Work work{params, Config::block_m, Config::block_n};
  prefetch_filters<Config>(params, work);
  tabulate_pixels<Config>(params, work);
  tabulate_k<Config>(params, work, 0, ((params.lookahead / k_table_blocks) + 1) * k_table_blocks);
  __syncthreads();
  pdl_wait_and_trigger();

  // The main loop hides this load's latency.
  std::uint32_t bias = 0;
  if (params.epilogue.data.bias != nullptr && threadIdx.x < work.filters) {
    const int filter = work.first_filter + threadIdx.x;
    bias =
        load_bits(params.epilogue.data.bias, filter * params.filter_strides.bias, params.out_dtype);
  }
  typename Config::Accumulators acc = {};
  mainloop<Config>(acc, params, work);
  finish_tile<Config>(acc, params, work, bias);
}

template <class Config>
cudaError_t launch_conv(const Params& params, const Target& target, cudaStream_t stream) {
  const auto splits = static_cast<int>(params.splits.value);
  const dim3 grid(params.pixel_tiles * params.filter_tiles.value * splits, params.groups);
  return launch_clusters<Config::threads>(conv<Config>, grid, splits, params.shared_bytes, target,
                                          stream, params);
}

template <class Config>
Launcher<Params> launcher_of() {
  if (cudaFuncSetAttribute(conv<Config>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           most_shared_bytes) != cudaSuccess) {
    cudaGetLastError();
    return nullptr;
  }
  return launch_conv<Config>;
}

template <class Bits, std::size_t... Index>
Launcher<Params> launcher_among(int tile, std::index_sequence<Index...> /*tiles*/) {
  constexpr Launcher<Params> (*all[])() = {launcher_of<KernelConfig<Bits, Index>>...};
  return all[tile]();
}

}  // namespace

Launcher<Params> conv_launcher(DType dtype, int tile) {
  constexpr auto all = std::make_index_sequence<std::size(tiles)>{};
  return dtype == DType::f32 ? launcher_among<std::uint32_t>(tile, all)
                             : launcher_among<std::uint16_t>(tile, all);
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
