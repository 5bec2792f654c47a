#pragma once

// Implicit GEMM for thin groups, on tensor cores unless f32 is strict. A persistent block keeps its
// slab of filters in shared memory, and loops over tiles of pixels. Each tile's patch is loaded
// once, halo included, into a pipeline of stages. Only mbarriers join the warps, so one's MMAs
// overlap another's stores.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/grouped/filters.cuh"
#include "backends/cuda/conv/grouped/patch.cuh"
#include "backends/cuda/conv/grouped/warp.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// The block's barriers and patches in shared memory.
struct Pipeline {
  __device__ __forceinline__ Barrier full(int stage) const {
    return {shared_address(dynamic_shared()) + params.shared.barriers + (8 * stage)};
  }
  __device__ __forceinline__ Barrier empty(int stage) const { return full(most_stages + stage); }
  __device__ __forceinline__ Barrier filters_full() const { return full(2 * most_stages); }
  __device__ __forceinline__ char* patch(int stage) const {
    return dynamic_shared() + params.shared.patches + (stage * params.shared.patch_bytes);
  }

  __device__ __forceinline__ void init() const {
    if (threadIdx.x < most_stages) {
      full(threadIdx.x).init(params.patch_sweep.threads);
      empty(threadIdx.x).init(params.consumer_warps());
    }
    if (threadIdx.x == 0) filters_full().init(params.filter_sweep.threads);
  }

  template <class Bits>
  __device__ __forceinline__ void produce(int first_group, const Tile& tile, int stage) const {
    if (params.conv.copy_bytes == 0) {
      gather_patch<Bits>(params, first_group, tile, patch(stage));
      full(stage).arrive();
    } else {
      copy_patch<Bits>(params, first_group, tile, patch(stage));
      full(stage).arrive_after_copies();
    }
  }

  /// Each consumer warp calls it once it has read the stage.
  __device__ __forceinline__ void release(int stage) const {
    __syncwarp();
    if (threadIdx.x % 32 == 0) empty(stage).arrive();
  }

  const Params& params;
};

template <class T, int RowTiles, bool IsStrict>
__global__ void __launch_bounds__(32 * resident_warps(16 * RowTiles), 1)
    grouped_conv(const __grid_constant__ Params params) {
  using Bits = BitsOf<T>;
  // Neighbouring blocks take the slabs of one tile, and so share DRAM pages and cache lines.
  int first_tile = blockIdx.x;
  const int first_slice = params.slabs.divmod(first_tile) * params.warp_columns;
  const Slice slab_start{params, first_slice};
  // The shuffle tells the compiler that the index is the same throughout the warp.
  int warp_column = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int warp_row = params.warp_rows.divmod(warp_column);
  const bool is_consumer = warp_column < params.warp_columns;
  const bool is_producer = !is_consumer || params.producer_warps == 0;
  const Warp<T, RowTiles, IsStrict> warp{params, slab_start, first_slice + warp_column, warp_row};
  const bool has_work = warp.has_work();
  const SlabFilters<Bits, IsStrict> filters{params, slab_start.first_filter};
  const Pipeline pipeline{params};
  pipeline.init();
  tabulate_tap_offsets(params);
  __syncthreads();

  pdl_wait_and_trigger();
  if (is_consumer) filters.start(pipeline.filters_full());
  // Each turn consumes a stage's tile, and then refills the stage. The first lap only fills.
  const int lead = params.stages * params.slab_blocks;
  int stage = 0;
  int parity = 1;
#pragma unroll 1
  for (int tile = first_tile - lead; tile < params.tiles.count; tile += params.slab_blocks) {
    if (is_consumer && tile >= 0) {
      if (tile == first_tile) {
        warp.load_biases();
        filters.finish(pipeline.filters_full());
      }
      pipeline.full(stage).wait(parity);
      if (has_work) {
        Accumulators<RowTiles> accumulators;
        warp.multiply(shared_address(pipeline.patch(stage)), accumulators);
        pipeline.release(stage);
        warp.store(Tile{params, tile}, accumulators);
      } else {
        pipeline.release(stage);
      }
    }
    if (is_producer && tile + lead < params.tiles.count) {
      if (tile >= 0) pipeline.empty(stage).wait(parity);
      pipeline.produce<Bits>(slab_start.first_group, Tile{params, tile + lead}, stage);
    }
    if (++stage == params.stages) {
      stage = 0;
      parity ^= 1;
    }
  }
  // A producer's copies must not outlive it.
  cp_async_wait_all();
}

}  // namespace gemmet::detail::cuda::kernels::grouped
