// A persistent, warp-specialised GEMM for each group, whose k is that group's rows. Both operands
// are MN-major. A group's ragged block of rows comes first, where TMA pads it with zeros.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/gradients/hopper/params.hpp"
#include "backends/cuda/experts/gradients/outer.cuh"
#include "backends/cuda/sm90/cluster.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/stmatrix.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper_outer {
namespace {

using namespace sm90;

constexpr int consumer_warps = 2 * warpgroup_warps;
constexpr int threads = 3 * warpgroup_threads;
constexpr int box_columns = 64;
constexpr int box_bytes = block_rows * 128;
constexpr int a_boxes = tile_height / box_columns;
constexpr int b_boxes = tile_width / box_columns;

/// It is also the pipeline's Storage.
struct Shared {
  static constexpr int stages = 4;
  static constexpr int stage_bytes = (a_boxes + b_boxes) * box_bytes;

  unsigned char ring[stages * stage_bytes];
  /// Each warp stores its own rows, from two buffers in turn.
  unsigned char staging[consumer_warps][2][store_rows * 128];
  PipelineBarriers pipeline;

  __device__ __forceinline__ static Shared& own() {
    return *reinterpret_cast<Shared*>(dynamic_shared_memory());
  }
  __device__ __forceinline__ static unsigned char* buffers() { return own().ring; }
  __device__ __forceinline__ static PipelineBarriers& barriers() { return own().pipeline; }
};

struct Tile {
  int group;
  int top;
  int left;
  int first_row;
  int rows;

  /// The zeros before the first block's rows.
  __device__ __forceinline__ int padding() const { return -rows & (block_rows - 1); }
};

/// Every role walks the same tiles. Bands of eight along m keep a wave's operands in the L2 cache.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Params& params, const Visit& visit) {
  constexpr int band = 8;
  const int group_tiles = params.down * params.across;
  const int tiles = static_cast<int>(params.groups.count) * group_tiles;
  const int clusters = static_cast<int>(gridDim.x) / params.cluster_blocks;
  const int rank = static_cast<int>(blockIdx.x) % params.cluster_blocks;
  int index = static_cast<int>(blockIdx.x) / params.cluster_blocks;
  GroupEnds next{params.groups, index / group_tiles};
#pragma unroll 1
  for (; index < tiles; index += clusters) {
    const int group = index / group_tiles;
    const int own = index - (group * group_tiles);
    const int first = own / (band * params.across) * band;
    const int height = min(band, params.down - first);
    const int in_band = own - (first * params.across);
    const Tile tile{group,
                    (((first + (in_band % height)) * params.cluster_blocks) + rank) * tile_height,
                    in_band / height * tile_width, static_cast<int>(next.begin),
                    static_cast<int>(next.checked_rows(params))};
    next = GroupEnds{params.groups, min(index + clusters, tiles - 1) / group_tiles};
    visit(tile);
  }
}

__device__ __forceinline__ void produce(const Params& params) {
  Pipeline<Shared> pipeline;
  const int rank = static_cast<int>(blockIdx.x) % params.cluster_blocks;
  for_each_tile(params, [&](const Tile& tile) {
#pragma unroll 1
    for (int row = -tile.padding(); row < tile.rows; row += block_rows) {
      const Stage<Shared> stage = pipeline.acquire();
      const int skipped = min(row, 0);
      const int start = tile.first_row + max(row, 0);
      stage.full().arrive_expect_tx(Shared::stage_bytes);
#pragma unroll
      for (int box = 0; box < a_boxes; ++box) {
        TmaBox{&params.a_map, tile.top + (box * box_columns), skipped, start}.load(
            stage.address() + (box * box_bytes), stage.full());
      }
#pragma unroll
      for (int box = 0; box < b_boxes; ++box) {
        const TmaBox from{&params.b_map, tile.left + (box * box_columns), skipped, start};
        const SharedAddress to = stage.address() + ((a_boxes + box) * box_bytes);
        if (params.cluster_blocks == 1) {
          from.load(to, stage.full());
        } else if (box % 2 == rank) {
          from.load_multicast(to, stage.full(), 0b11);
        }
      }
    }
  });
  pipeline.drain();
}

using Accumulators = float[tile_width / 2];

template <class T>
__device__ __forceinline__ void multiply(Accumulators& acc, const Params& params, const Tile& tile,
                                         Pipeline<Shared>& pipeline, int side) {
  using Operand = SharedOperand<std::is_same_v<T, __half> ? DType::f16 : DType::bf16, false>;
  const int lane = threadIdx.x % 32;
  const int rows = __shfl_sync(~0U, tile.rows, 0);
  fence_registers(acc);
#pragma unroll 1
  for (int row = 0; row < rows; row += block_rows) {
    const Stage<Shared> stage = pipeline.wait();
    wgmma_fence();
    wgmma_ss_tile<Operand, Operand>(acc, stage.address() + (side * box_bytes),
                                    stage.address() + (a_boxes * box_bytes), true);
    wgmma_commit();
    // The other warpgroup keeps the tensor cores busy, and the stage is refilled the sooner.
    wgmma_wait<0>();
    if (lane < params.cluster_blocks) stage.empty().template arrive_remote<1>(lane);
  }
  fence_registers(acc);
}

/// A warp rounds its 16 rows a box at a time, and TMA stores them under the next tile's main loop.
template <class T>
__device__ __forceinline__ void store_by_tma(const Accumulators& acc, const Params& params,
                                             const Tile& tile, int warp) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int box = 0; box < b_boxes; ++box) {
    unsigned char* const buffer = Shared::own().staging[warp][box % 2];
    if (lane == 0) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
    __syncwarp();
#pragma unroll
    for (int unit = 0; unit < 4; ++unit) {
      float sums[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = acc[(32 * box) + (8 * unit) + i];
      stmatrix<4>(shared_address(swizzled_vector(buffer, lane % 16, (2 * unit) + (lane / 16))),
                  as_chunk<std::uint32_t>(narrowed<T>(sums)).values);
    }
    fence_async_proxy();
    __syncwarp();
    if (lane != 0) continue;
    TmaBox{&params.out_map, tile.left + (box * box_columns), tile.top + (warp * store_rows),
           tile.group}
        .store(shared_address(buffer));
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }
}

template <class Out>
__device__ __forceinline__ void store_directly(const Accumulators& acc, const Params& params,
                                               const Tile& tile, int warp) {
  constexpr int pairs = 16;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    const int first = part / 2 * pairs;
    store_pairs<Out, pairs>(
        params, tile.group, tile.top + (warp * store_rows) + (part % 2 * 8) + (lane / 4),
        tile.left + (8 * first) + (lane % 4 * 2),
        [&](int j, int e) { return acc[(4 * (first + j)) + (part % 2 * 2) + e]; });
  }
}

template <class T>
__device__ __forceinline__ void consume(const Params& params, int warp) {
  Pipeline<Shared> pipeline;
  for_each_tile(params, [&](const Tile& tile) {
    if (tile.rows == 0 && params.accumulate) return;
    Accumulators acc = {};
    multiply<T>(acc, params, tile, pipeline, warp / warpgroup_warps);
    if (params.is_plain) {
      store_by_tma<T>(acc, params, tile, warp);
    } else if (params.out.dtype == DType::f32) {
      store_directly<float>(acc, params, tile, warp);
    } else {
      store_directly<T>(acc, params, tile, warp);
    }
  });
  if (threadIdx.x % 32 == 0) tma_wait_for_store_reads();
}

template <class T>
__global__ void __launch_bounds__(threads, 1)
    grouped_outer_wgmma(const __grid_constant__ Params params) {
  const int warp = uniform_warp_index();
  if (threadIdx.x < Shared::stages) {
    Stage<Shared>{static_cast<int>(threadIdx.x)}.init(1, consumer_warps * params.cluster_blocks);
  }
  __syncthreads();
  if (params.cluster_blocks == 2) {
    cluster_arrive();
    cluster_wait();
  }
  pdl_wait_and_trigger();
  if (warp < consumer_warps) {
    increase_registers_to<216>();
    consume<T>(params, warp);
  } else {
    decrease_registers_to<72>();
    if (warp == consumer_warps && elect_one()) produce(params);
  }
}

template <class T>
cudaError_t launch_outer(const Params& params, const Target& target, cudaStream_t stream) {
  const int size = params.cluster_blocks;
  const std::int64_t clusters = std::min<std::int64_t>(
      params.groups.count * params.down * params.across, target.multiprocessors / size);
  return launch_clusters(grouped_outer_wgmma<T>, grid_for(clusters * size), threads, size,
                         sizeof(Shared), target, stream, params);
}

template <class T>
Launcher<Params> launcher_of() {
  return allow_shared_memory(grouped_outer_wgmma<T>, sizeof(Shared)) ? launch_outer<T> : nullptr;
}

}  // namespace

Launcher<Params> launcher(DType dtype) {
  return dtype == DType::f16 ? launcher_of<__half>() : launcher_of<__nv_bfloat16>();
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper_outer
