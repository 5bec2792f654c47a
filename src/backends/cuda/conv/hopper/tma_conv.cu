// The Hopper convolution for aligned channels-last inputs, which one thread loads by TMA: x in its
// im2col mode. TMA also rounds f32 to TF32, so wgmma serves every dtype. The tiles, split-K and the
// epilogue are those of gathering_kernel.cuh.

#include "backends/cuda/conv/hopper/epilogue.cuh"
#include "backends/cuda/conv/hopper/launch.cuh"
#include "backends/cuda/conv/hopper/multiply.cuh"
#include "backends/cuda/conv/hopper/tables.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {
namespace {

/// The boxes of a block's k blocks. Both inputs fill the channels past the last with zeros.
template <class Config>
class Boxes {
 public:
  __device__ __forceinline__ Boxes(const TmaParams& params, const Work& work)
      : params_(params), work_(work), image_(work.first_pixel) {
    const Walk& pixels = params.conv.pixels;
    column_ = (pixels.sizes[0].divmod(image_) * params.columns.stride) - params.columns.before;
    row_ = (pixels.sizes[1].divmod(image_) * params.rows.stride) - params.rows.before;
  }

  __device__ __forceinline__ TmaBox of_w(int k_block) const {
    int slice = work_.first_k_block + k_block;
    const int within = params_.slice_blocks.divmod(slice);
    const int tap = params_.taps.divmod(slice);
    const int channel_block = (slice * params_.slice_blocks.size()) + within;
    const int channels = row_bytes / (params_.conv.dtype == DType::f32 ? 4 : 2);
    return {&params_.w, channel_block * channels, work_.first_filter, tap};
  }

  __device__ __forceinline__ void load(int k_block, int stage) const {
    const TmaBox w = of_w(k_block);
    int down = w.batch;
    const int right = params_.window_columns.divmod(down);
    const Im2colBox x{&params_.x,
                      w.inner + (static_cast<int>(blockIdx.y) * params_.conv.x_group_stride),
                      column_,
                      row_,
                      image_,
                      static_cast<std::uint16_t>(right * params_.columns.dilation),
                      static_cast<std::uint16_t>(down * params_.rows.dilation)};
    const Mbarrier full = Mbarrier::at(Config::tables(work_).full[stage]);
    const SharedAddress to = shared_address(Config::stage(work_, stage));
    full.arrive_expect_tx(params_.box_bytes);
    x.load(to, full);
    w.load(to + Config::x_bytes, full);
  }

 private:
  const TmaParams& params_;
  const Work& work_;
  int image_;
  int column_;
  int row_;
};

/// Every stage has been given its first k block.
template <class Config, DType Type>
__device__ __forceinline__ void tma_mainloop(typename Config::Accumulators& acc, const Work& work,
                                             const Boxes<Config>& boxes, int stages, int warp) {
  int stage = 0;
  int previous = 0;
  int phase = 0;
#pragma unroll
  for (auto& tile : acc) fence_registers(tile);
#pragma unroll 1
  for (int k_block = 0; k_block < work.k_blocks; ++k_block) {
    Mbarrier::at(Config::tables(work).full[stage]).wait(phase);
    multiply_by_wgmma<Config, Type, true>(acc, Config::stage(work, stage), warp);
    if (const int ahead = k_block - 1 + stages; k_block > 0 && ahead < work.k_blocks) {
      __syncthreads();  // Every warp has finished the k block before, so its stage is free.
      if (warp == 0 && elect_one()) boxes.load(ahead, previous);
    }
    previous = stage;
    stage = stage + 1 < stages ? stage + 1 : 0;
    phase ^= stage == 0 ? 1 : 0;
  }
  wgmma_wait<0>();
#pragma unroll
  for (auto& tile : acc) fence_registers(tile);
  __syncthreads();
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, Config::most_blocks)
    tma_conv(const __grid_constant__ TmaParams all) {
  const Params& params = all.conv;
  const Work work{params, Config::block_m, Config::block_n};
  const Boxes<Config> boxes{all, work};
  const int warp = uniform_warp_index();
  const int stages = min(params.lookahead + 1, work.k_blocks);
  if (warp == 0 && elect_one()) {
    prefetch_tensor_map(all.x);
    prefetch_tensor_map(all.w);
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
      Mbarrier::at(Config::tables(work).full[stage]).init(1);
      // The L2 cache is coherent, so this may precede the PDL wait.
      if (work.first_pixel == 0) boxes.of_w(stage).prefetch();
    }
  }
  tabulate_pixels<Config>(params, work);
  __syncthreads();
  pdl_wait_and_trigger();
  if (warp == 0 && elect_one()) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) boxes.load(stage, stage);
  }

  const std::uint32_t bias = load_bias(params, work);
  typename Config::Accumulators acc = {};
  if (params.dtype == DType::f16) {
    tma_mainloop<Config, DType::f16>(acc, work, boxes, stages, warp);
  } else if (params.dtype == DType::bf16) {
    tma_mainloop<Config, DType::bf16>(acc, work, boxes, stages, warp);
  } else {
    tma_mainloop<Config, DType::f32>(acc, work, boxes, stages, warp);
  }
  finish_tile<Config>(acc, params, work, bias);
}

struct TmaKernels {
  template <int TileIndex>
  static constexpr auto of = tma_conv<KernelConfig<std::uint16_t, TileIndex>>;
};

}  // namespace

Launcher<TmaParams> tma_conv_launcher(int tile) {
  return launcher_among<TmaParams, TmaKernels>(tile);
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
