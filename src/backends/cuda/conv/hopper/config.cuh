#pragma once

// What a block's threads agree on: the tile's shape, its place, and the layout of shared memory.

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/conv/hopper/conv.hpp"
#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

using namespace sm90;

/// One pixel's or one filter's share of an output's offsets, and of its bias.
struct alignas(16) OutputPart {
  int out;
  int residual;
  float bias;
};

GEMMET_INLINE const Params& common_part(const Params& params) { return params; }
template <class P>
GEMMET_INLINE const Params& common_part(const P& params) {
  return params.conv;
}

/// A block's share of the grid, and its shared memory.
struct Work {
  __device__ __forceinline__ Work(const Params& params, int block_m, int block_n) {
    // Or else each use would read the block's rank in its cluster again, which is slow.
    memory = static_cast<unsigned char*>(
        __cvta_shared_to_generic(opaque(shared_address(dynamic_shared_memory()))));
    int tile = blockIdx.x;
    split = params.splits.divmod(tile);
    first_filter = params.filter_tiles.divmod(tile) * block_n;
    first_pixel = tile * block_m;
    pixels = min(params.pixels.count - first_pixel, block_m);
    filters = min(params.filters - first_filter, block_n);
    first_filter += blockIdx.y * params.filters;
    first_k_block = share(params, params.k_blocks, split);
    k_blocks = share(params, params.k_blocks, split + 1) - first_k_block;
  }

  /// Where the part of `count` things starts that belongs to a split.
  __device__ __forceinline__ static int share(const Params& params, int count, int split) {
    count *= split;
    params.splits.divmod(count);
    return count;
  }

  unsigned char* memory;
  int split;
  int first_pixel;
  int pixels;
  /// Among those of all the groups.
  int first_filter;
  int filters;
  int first_k_block;
  int k_blocks;
};

/// `Bits` is the unsigned integer as wide as an element that the threads gather. wgmma truncates
/// TF32 in shared memory, so filters that TMA has not rounded go to mma.sync.
template <class Bits, int TileIndex, bool HasFilterMap = false>
struct KernelConfig {
  using Element = Bits;
  static constexpr bool is_tf32 = sizeof(Bits) == 4;
  static_assert(is_tf32 || !HasFilterMap);
  static constexpr bool has_filter_map = HasFilterMap;
  static constexpr bool uses_wgmma = !is_tf32 || HasFilterMap;
  static constexpr int block_m = tiles[TileIndex].pixels;
  static constexpr int block_n = tiles[TileIndex].filters;
  static constexpr int block_k = row_bytes / sizeof(Bits);
  static constexpr int threads = tiles[TileIndex].threads();
  static constexpr int most_blocks = tiles[TileIndex].most_blocks();

  /// A warp has `m_tiles` runs of 16 pixels, in wgmma's layout. Under wgmma it has all the filters.
  /// Under mma.sync it has two runs and a share of the filters, which spares loads of fragments.
  static constexpr int m_tiles = uses_wgmma ? 2 * block_m / threads : 2;
  static constexpr int warps_m = block_m / (16 * m_tiles);
  static constexpr int accumulators = block_m * block_n / threads / m_tiles;
  using Accumulators = float[m_tiles][accumulators];

  __device__ __forceinline__ static unsigned first_row(unsigned warp, int m_tile) {
    return (warp % warps_m * 16) + (m_tile * 16 * warps_m);
  }
  __device__ __forceinline__ static unsigned first_column(unsigned warp) {
    return uses_wgmma ? 0 : warp / warps_m * 2 * accumulators;
  }

  /// The stages follow these tables. Each holds x's tile and then w's.
  struct Tables {
    OutputPart pixel_parts[block_m];
    OutputPart filter_parts[block_n];
    Place pixels[block_m];
    /// A circular buffer of k blocks.
    Place k[2 * k_table_blocks][block_k];
    /// Each stage's mbarrier, for what TMA loads.
    std::uint64_t full[max_lookahead + 1];
  };
  static constexpr int table_bytes = tiles[TileIndex].table_bytes();
  static constexpr int stage_bytes = tiles[TileIndex].stage_bytes();
  static constexpr int x_bytes = block_m * row_bytes;
  static_assert(sizeof(Tables) <= table_bytes);

  __device__ __forceinline__ static Tables& tables(const Work& work) {
    return *reinterpret_cast<Tables*>(work.memory);
  }
  __device__ __forceinline__ static unsigned char* stage(const Work& work, int index) {
    return work.memory + table_bytes + (index * stage_bytes);
  }
  /// The accumulators take the stages' place for the epilogue.
  __device__ __forceinline__ static float* sums(const Work& work) {
    return reinterpret_cast<float*>(stage(work, 0));
  }
};

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
