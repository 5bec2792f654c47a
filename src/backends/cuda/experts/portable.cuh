#pragma once

// The frame of the kernels that run on any card: a block's tiles, and its cp.async pipeline.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/experts/finish.cuh"
#include "backends/cuda/experts/tiles.cuh"

namespace gemmet::detail::cuda::kernels::experts {

inline constexpr int portable_stages = 3;
inline constexpr int most_portable_rows = 128;

/// What a block's threads read of its tile. It is in shared memory, to spare their registers.
struct PortableTile : Tile<std::int64_t> {
  /// Where each row starts in x.
  std::int64_t x_offsets[most_portable_rows];
};

/// Calls `load(stage, k)` for each step of `k_step`, and `multiply(stage)` once that has landed.
/// The stages are free afterwards.
template <class Load, class Multiply>
__device__ __forceinline__ void run_pipeline(std::int64_t k, int k_step, Load load,
                                             Multiply multiply) {
  constexpr int lookahead = portable_stages - 1;
  int stage = 0;
#pragma unroll 1
  for (std::int64_t loaded = 0; loaded < k + (lookahead * k_step); loaded += k_step) {
    cp_async_wait<lookahead - 1>();
    __syncthreads();
    if (loaded < k) load(stage, loaded);
    cp_async_commit();
    stage = stage == lookahead ? 0 : stage + 1;
    if (loaded >= lookahead * k_step) multiply(stage);
  }
  __syncthreads();
}

/// For one warp. It is not inlined, so that the finder lies in local memory, and takes no registers
/// from the main loop.
inline __device__ __noinline__ void post_tile(GroupFinder<std::int64_t>& finder, std::int64_t index,
                                              std::int64_t column_tiles, Tile<std::int64_t>& tile) {
  const Tile<std::int64_t> found = find_tile(finder, index, column_tiles);
  if (threadIdx.x == 0) tile = found;
}

/// `sum(tile, sums)` leaves a tile's sums in the dynamic shared memory, as Finisher takes them.
template <class Real, class Sum>
__device__ __forceinline__ void for_each_tile(const Product& product, Sum sum) {
  __shared__ PortableTile tile;
  Real* const sums = dynamic_shared<Real>();
  pdl_wait_and_trigger();
  GroupFinder<std::int64_t> finder{product.groups, product.fault, product.height};
  for (std::int64_t index = blockIdx.x;; index += gridDim.x) {
    __syncthreads();
    if (threadIdx.x < 32) post_tile(finder, index, product.column_tiles, tile);
    __syncthreads();
    if (tile.rows == 0) return;
    const bool is_padding = tile.group == product.groups.count;
    if (threadIdx.x < tile.rows && !is_padding) {
      tile.x_offsets[threadIdx.x] =
          product.x.row_stride *
          taken_row(product.take, tile.first_row + threadIdx.x, product.tokens, product.fault);
    }
    __syncthreads();
    // If x has no rows, every `take` was bad.
    const bool has_sums = !is_padding && product.tokens > 0;
    if (has_sums) sum(tile, sums);
    __syncthreads();
    Finisher<Real> finisher{product, tile.column_tile * product.tile_outputs()};
    if (has_sums) {
      finisher.load_biases(tile.group);
      finisher.finish(sums, tile.first_row, tile.rows);
    } else {
      finisher.zero(tile.first_row, tile.rows);
    }
  }
}

/// A block seldom has a second tile, so the hardware balances them.
inline unsigned portable_grid(const Product& product, const Target& target) {
  const std::int64_t most = 64 * std::int64_t{target.multiprocessors};
  return grid_for(std::min(std::min(product.groups.most_row_tiles(product.height), most) *
                               std::min(product.column_tiles, most),
                           most));
}

}  // namespace gemmet::detail::cuda::kernels::experts
