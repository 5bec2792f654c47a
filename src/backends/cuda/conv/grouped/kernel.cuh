#pragma once

// Implicit GEMM for thin groups, on tensor cores. A persistent block keeps its slab of filters in
// shared memory, and loops over tiles of pixels. It loads each tile's patch once, halo included.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/grouped/filters.cuh"
#include "backends/cuda/conv/grouped/patch.cuh"
#include "backends/cuda/conv/grouped/warp.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

template <class T, int RowTiles>
__global__ void __launch_bounds__(32 * resident_warps(16 * RowTiles) / 2, 2)
    grouped_conv(const __grid_constant__ Params params) {
  using Bits = BitsOf<T>;
  // Neighbouring blocks take the slabs of one tile, and so share DRAM pages and cache lines.
  int number = blockIdx.x;
  const int first_slice = params.slabs.divmod(number) * value_of(params.warp_columns);
  const Slice slab_start{params, first_slice};
  // The shuffle tells the compiler that the index is the same throughout the warp.
  int warp_row = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int warp_column = params.warp_columns.divmod(warp_row);
  Warp<T, RowTiles> warp{params, slab_start, first_slice + warp_column, warp_row};
  const SlabFilters<Bits> filters{params, slab_start.first_filter};
  const auto patch_at = [&](int stage) {
    return shared_memory() + params.shared.patches + (stage * params.shared.patch_bytes);
  };
  const auto prefetch = [&](int tile, int stage) {
    if (params.conv.copy_bytes == 0 || tile >= params.tiles.count) return;
    copy_patch<Bits>(params, slab_start.first_group, Tile{params, tile}, patch_at(stage));
  };
  tabulate_tap_offsets(params);

  pdl_wait_and_trigger();
  prefetch(number, 0);
  warp.load_bias();
  filters.load();
  bool has_planes = params.conv.filter_load == FilterLoad::planes;
  int stage = 0;
#pragma unroll 1
  for (; number < params.tiles.count; number += params.slab_blocks) {
    const Tile tile{params, number};
    const char* const patch = patch_at(stage);
    if (params.conv.copy_bytes == 0) {
      gather_patch<Bits>(params, slab_start.first_group, tile, patch_at(stage));
    }
    cp_async_wait_all();
    __syncthreads();
    if (has_planes) {
      filters.transpose_planes();
      has_planes = false;
      __syncthreads();
    }
    const int next = number + params.slab_blocks;
    if (params.stages == 2) {
      stage ^= 1;
      prefetch(next, stage);
    }
    Accumulators<RowTiles> accumulators;
    if (warp.has_work()) warp.multiply(shared_address(patch), accumulators);
    if (params.stages == 1 && next < params.tiles.count) {
      __syncthreads();
      prefetch(next, 0);
    }
    if (warp.has_work()) warp.store(tile, accumulators);
  }
}

}  // namespace gemmet::detail::cuda::kernels::grouped
