#pragma once

// A static scheduler for persistent kernels, whose blocks each loop over tiles of a batch of m by n
// outputs. Cluster c of C takes tiles c, c + C, c + 2 C and so on.
//
// Rasterisation is grouped. Tiles run down a group of a few tile rows before they move along n,
// and every other group runs along n backwards. The tiles in flight thus cover a compact region,
// and share their inputs in the L2 cache.
//
// A cluster is either `cluster_m` blocks with adjacent tiles along m, which can multicast the input
// that they share, or `splits` blocks that divide one tile's k blocks among them (split-K).

#include <algorithm>
#include <cstdint>

#include "backends/cuda/common/divisor.hpp"

namespace gemmet::detail::cuda::kernels::sm90 {

/// What there is to schedule. A kernel has fewer than 2^31 tiles.
struct TileGrid {
  int batch = 1;
  /// In tiles of one block.
  int tiles_m = 0;
  int tiles_n = 0;
  /// The iterations of one tile's main loop.
  int k_blocks = 0;
  /// 1 or 2.
  int cluster_m = 1;
  /// A power of two, up to k_blocks. It is 1 if cluster_m is not.
  int splits = 1;
  /// A group's height, in tiles of one block. It is a multiple of cluster_m.
  int group_m = 16;
};

/// The scheduler's kernel parameter. A tile here is a whole cluster's.
struct TileSchedule {
  TileSchedule() = default;
  explicit TileSchedule(const TileGrid& grid)
      : k_blocks(grid.k_blocks),
        cluster_m(grid.cluster_m),
        splits(grid.splits),
        tiles_m((grid.tiles_m + cluster_m - 1) / cluster_m),
        tiles_n(grid.tiles_n),
        tiles(grid.batch * tiles_m * tiles_n),
        tiles_per_matrix(std::int64_t{tiles_m} * tiles_n) {
    while ((1 << cluster_size_log2) < cluster_size()) ++cluster_size_log2;
    const int height = std::min(tiles_m, grid.group_m / cluster_m);
    tiles_per_group = Divisor{std::int64_t{height} * tiles_n};
    group_height = Divisor{height};
    last_group_height = Divisor{std::max(tiles_m % height, 1)};
  }

  /// The grid is one-dimensional, and a multiple of this.
  int cluster_size() const { return cluster_m * splits; }

  int k_blocks = 0;
  int cluster_m = 1;
  int splits = 1;
  int tiles_m = 0;
  int tiles_n = 0;
  int tiles = 0;
  int cluster_size_log2 = 0;
  Divisor tiles_per_matrix;
  Divisor tiles_per_group;
  Divisor group_height;
  /// Of a matrix's last group, if that is short.
  Divisor last_group_height;
};

#ifdef __CUDACC__

/// An element of the output.
struct Coord {
  int batch;
  int row;
  int column;
};

/// One block's share of a schedule:
///
///   for (int tile = work.first_tile; tile < schedule.tiles; tile += work.tile_stride) {
///     const Coord origin = work.origin(schedule, tile, block_m, block_n);
///     ... k blocks from work.first_k_block on, work.k_blocks of them ...
///   }
struct TileScheduler {
  __device__ __forceinline__ explicit TileScheduler(const TileSchedule& schedule)
      : rank(blockIdx.x & ((1 << schedule.cluster_size_log2) - 1)),
        first_tile(blockIdx.x >> schedule.cluster_size_log2),
        tile_stride(gridDim.x >> schedule.cluster_size_log2),
        rank_m(schedule.cluster_m == 2 ? rank : 0),
        first_k_block(schedule.cluster_m == 2 ? 0 : split_start(schedule, rank)),
        k_blocks((schedule.cluster_m == 2 ? schedule.k_blocks : split_start(schedule, rank + 1)) -
                 first_k_block) {}

  /// The first element of this block's part of a tile. Where cluster_m does not divide the tiles
  /// along m, it may lie past the last row.
  __device__ __forceinline__ Coord origin(const TileSchedule& schedule, int tile, int block_m,
                                          int block_n) const {
    int batch = tile;
    int group = schedule.tiles_per_matrix.divmod(batch);
    int n = schedule.tiles_per_group.divmod(group);
    const int height = static_cast<int>(schedule.group_height.value);
    const bool is_short = (group + 1) * height > schedule.tiles_m;
    const int m = (group * height) +
                  (is_short ? schedule.last_group_height : schedule.group_height).divmod(n);
    return {batch, ((m * schedule.cluster_m) + rank_m) * block_m,
            (group % 2 == 0 ? n : schedule.tiles_n - 1 - n) * block_n};
  }

  /// In the cluster.
  int rank;
  int first_tile;
  int tile_stride;
  /// Its position along m in the cluster.
  int rank_m;
  int first_k_block;
  int k_blocks;

 private:
  __device__ __forceinline__ static int split_start(const TileSchedule& schedule, int split) {
    return (split * schedule.k_blocks) >> schedule.cluster_size_log2;
  }
};

#endif

}  // namespace gemmet::detail::cuda::kernels::sm90
