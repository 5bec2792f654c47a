#pragma once

// One warp finds the block's tiles, and posts each to the other roles.

#include "backends/cuda/experts/hopper/config.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper {

/// The next value of the counter, for one thread in each block of a cluster. Each tile is followed
/// by one claim, so the last leaves the counter at 0.
__device__ __forceinline__ int claim(const Params& params, int tiles, int phase) {
  Shared& shared = Shared::own();
  const Mbarrier barrier = Mbarrier::at(shared.claim_barrier);
  if (cluster_rank(params) == 1) {
    barrier.arrive_expect_tx(sizeof shared.claimed);
    barrier.arrive_remote<1>(0);
    barrier.wait(phase);
    return shared.claimed;
  }
  const unsigned claimed = atomicInc(params.counter, tiles - 1);
  if (params.cluster_blocks == 2) {
    barrier.wait(phase);
    store_remote(1, shared_address(&shared.claimed), __uint_as_float(claimed), barrier);
  }
  return static_cast<int>(claimed);
}

/// Routing that leaves most SMs without a tile gets shorter tiles. A row's sums do not change.
__device__ __forceinline__ GroupFinder<> finder_for(const Params& params, int clusters) {
  constexpr int least_height = 32;
  const GroupFinder<> planned{params.groups, params.fault, params.height};
  if (params.groups.rows <= least_height) return planned;
  int height = params.height;
  for (int tiles = planned.count_tiles() * params.cluster_columns();
       height > least_height && tiles <= clusters / 2; tiles *= 2) {
    height /= 2;
  }
  return height == params.height ? planned : GroupFinder<>{params.groups, params.fault, height};
}

__device__ __forceinline__ void schedule(const Params& params) {
  Shared& shared = Shared::own();
  const bool leads = threadIdx.x % 32 == 0;
  const int columns = params.cluster_columns();
  const int clusters = static_cast<int>(gridDim.x) / params.cluster_blocks;
  int index = static_cast<int>(blockIdx.x) / params.cluster_blocks;
  cudaGridDependencySynchronize();
  GroupFinder<> finder = finder_for(params, clusters);
  int tiles = 0;
#pragma unroll 1
  for (int phase = 0;; phase ^= 1) {
    const Tile<int> tile = find_tile(finder, index, columns);
    if (leads) {
      const int column_tile = (tile.column_tile * params.cluster_blocks) + cluster_rank(params);
      shared.job = {tile.group, tile.first_row, column_tile * params.tile_outputs(),
                    static_cast<short>(tile.rows), tile.is_alone};
      Mbarrier::at(shared.job_posted).arrive();
    }
    if (tile.rows == 0) return;
    // Only now, as the first tile need not wait for it.
    if (tiles == 0 && params.counter != nullptr) tiles = finder.count_tiles() * columns;
    // The producer releases a job near its end, so no tile is claimed much before it can start.
    if (leads) {
      Mbarrier::at(shared.job_read).wait(phase);
      index = clusters + (params.counter == nullptr ? index : claim(params, tiles, phase));
    }
    index = __shfl_sync(~0U, index, 0);
  }
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
