#pragma once

// Attention on TMA and wgmma, after FlashAttention-3: a persistent kernel of one block an SM, with
// a producer warpgroup and two to four consumers.

#include <cmath>
#include <iterator>

#include "backends/cuda/attention/hopper/epilogue.cuh"
#include "backends/cuda/attention/hopper/mainloop.cuh"
#include "backends/cuda/attention/hopper/producer.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

/// `warp` counts from the block's first consumer.
template <class Config>
__device__ __forceinline__ void consume(const Params& params, int warp) {
  const int warpgroup = warp / warpgroup_warps;
  Pipeline<typename Config::Jobs> jobs;
  Mainloop<Config> mainloop{params, warpgroup, warp % warpgroup_warps};
  load_first_queries<Config>(params, warpgroup, warp % warpgroup_warps);
  while (true) {
    const auto slot = jobs.wait();
    const Tile& tile = Config::control().tiles[slot.index][warpgroup];
    const int blocks = uniform(tile.blocks);
    if (blocks == Tile::no_more_jobs) return;
    OnlineSoftmax<Config> softmax;
    typename Config::Totals totals = {};
    mainloop.skip(uniform(tile.blocks_before));
    if (blocks > 0) mainloop.attend(tile, blocks, softmax, totals);
    mainloop.skip(uniform(tile.blocks_after));
    finish_tile(params, tile, softmax, totals, warp);
    // Every lane has read the tile, and arrives for itself, as racecheck requires.
    slot.empty().arrive();
  }
}

template <class Storage>
__device__ __forceinline__ void init_stages(int producer_arrivals, int consumer_arrivals) {
#pragma unroll
  for (int i = 0; i < Storage::stages; ++i) {
    Stage<Storage>{i}.init(producer_arrivals, consumer_arrivals);
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    attend(const __grid_constant__ Params params) {
  const int warp = uniform_warp_index();
  if (warp < warpgroup_warps) {
    decrease_registers_to<Config::producer_registers>();
    if (warp == 0) Producer<Config>{params}.run();
    return;
  }
  // The producer meanwhile works out its first job.
  if (warp == warpgroup_warps && elect_one()) {
    prefetch_tensor_map(params.q.map);
    prefetch_tensor_map(params.k.map);
    prefetch_tensor_map(params.v.map);
    init_stages<typename Config::Jobs>(Config::warpgroups, 32 * Config::consumer_warps);
    init_stages<typename Config::Queries>(1, warpgroup_warps);
    init_stages<typename Config::Keys>(1, Config::consumer_warps);
  }
  __syncwarp();
  if (warp == warpgroup_warps) Config::producer_start().arrive();
  increase_registers_to<Config::consumer_registers>();
  Config::consumers_start().sync();
  consume<Config>(params, warp - warpgroup_warps);
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    pack(const __grid_constant__ AttentionParams params, const __grid_constant__ PackedMask mask) {
  pdl_wait_and_trigger();
  pack_mask<T>(params, mask, static_cast<int>(blockIdx.x));
}

/// A shape that adds a mask has one kernel for every scale.
template <class T, int ShapeIndex>
using TransformingConfig = KernelConfig<T, ShapeIndex, !kernel_shapes[ShapeIndex].adds_mask>;

template <class T, int ShapeIndex>
cudaError_t launch_attention(const Params& given, const Target& target, cudaStream_t stream) {
  using Plain = KernelConfig<T, ShapeIndex, false>;
  Params params = given;
  params.schedule = schedule_for(params.attention, params.policy);
  const double scale = params.attention.scale;
  const double softcap = params.attention.softcap;
  params.scales.exponent = static_cast<float>(scale * M_LOG2E);
  auto* kernel = attend<Plain>;
  if (softcap != 0 || scale < 0 || !std::isnormal(params.scales.exponent)) {
    params.scales = {log2_e, static_cast<float>(softcap != 0 ? scale / softcap : scale),
                     static_cast<float>(softcap)};
    kernel = attend<TransformingConfig<T, ShapeIndex>>;
  }
  if constexpr (Plain::adds_mask) {
    const cudaError_t status = launch(pack<T>, packing_blocks(params.mask), 0, target, stream,
                                      params.attention, params.mask);
    if (status != cudaSuccess) return status;
  }
  return launch_clusters(kernel, std::min(params.schedule.jobs, target.multiprocessors),
                         Plain::threads, 1, Plain::shared_bytes, target, stream, params);
}

template <class T, int ShapeIndex = 0>
Launcher<Params> launcher_for(int shape) {
  if constexpr (ShapeIndex + 1 < std::size(kernel_shapes)) {
    if (shape != ShapeIndex) return launcher_for<T, ShapeIndex + 1>(shape);
  }
  using Plain = KernelConfig<T, ShapeIndex, false>;
  using Transforming = TransformingConfig<T, ShapeIndex>;
  const bool is_loaded = allow_shared_memory(attend<Plain>, Plain::shared_bytes) &&
                         allow_shared_memory(attend<Transforming>, Transforming::shared_bytes);
  return is_loaded ? launch_attention<T, ShapeIndex> : nullptr;
}

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
