#pragma once

// What a block's warps agree on: the tile's shape, their roles, and the layout of shared memory.

#include <type_traits>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/gemm/hopper/matmul.hpp"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

using namespace sm90;

/// 64 swizzled rows: a warpgroup's part of A in a stage, and one box of an MN-major input.
constexpr int box_bytes = 64 * block_k_bytes;
/// A narrow tile's warps that load unaligned inputs. They are launched only if there are any.
constexpr int loader_warps = 4;

/// It is also the pipeline's Storage. A stage holds A's tile and then B's.
template <MmaKind Kind, int BlockN>
struct KernelConfig {
  static constexpr MmaKind kind = Kind;
  static constexpr bool is_narrow = BlockN == narrow_block_n;
  static constexpr int block_m = block_m_for(BlockN);
  static constexpr int block_n = BlockN;
  static constexpr int block_k = Kind == MmaKind::fp8 || Kind == MmaKind::int8 ? 128 : 64;
  /// The stages that one k block takes.
  static constexpr int planes = Kind == MmaKind::bf16x3 ? 3 : 1;

  using Accumulator = std::conditional_t<Kind == MmaKind::int8, int, float>;
  /// In each consumer thread.
  static constexpr int accumulators = BlockN / 2;

  static constexpr int consumer_warpgroups = block_m / wgmma_m;
  static constexpr int consumer_warps = consumer_warpgroups * warpgroup_warps;
  /// setmaxnreg takes a whole warpgroup, so a wide tile has one idle warp.
  static constexpr int threads =
      32 * (consumer_warps + (is_narrow ? 1 + loader_warps : warpgroup_warps));
  static constexpr int blocks_per_sm = is_narrow ? 2 : 1;
  /// Every lane that has written to a stage arrives at its barrier, as racecheck does not let one
  /// lane arrive for the others. Only a narrow tile's lanes write there.
  static constexpr int arrivals_per_warp = is_narrow ? 32 : 1;

  /// See epilogue_staging.cuh. A staged row has room to be skewed by up to 7 elements.
  static constexpr bool has_staging = !is_narrow && Kind != MmaKind::bf16x3;
  static constexpr int staging_pitch = BlockN + 8;

  /// What follows the stages.
  struct SharedStorage {
    alignas(
        16) std::uint16_t staging[consumer_warpgroups][has_staging ? wgmma_m * staging_pitch : 8];
    float2 column_scale_and_bias[consumer_warpgroups][BlockN];
    PipelineBarriers pipeline;
    std::uint64_t split_k_barrier;
    std::uint64_t staging_full[consumer_warpgroups];
    std::uint64_t staging_empty[consumer_warpgroups];
  };
  static constexpr int stage_bytes = (block_m + BlockN) * block_k_bytes;
  static constexpr int stages = ((hopper_sm_shared_bytes / blocks_per_sm) - reserved_shared_bytes -
                                 static_cast<int>(sizeof(SharedStorage))) /
                                stage_bytes;
  static constexpr int shared_bytes = (stages * stage_bytes) + sizeof(SharedStorage);
  static_assert(stages >= 3);

  __device__ __forceinline__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ __forceinline__ static SharedStorage& shared() {
    return *reinterpret_cast<SharedStorage*>(buffers() + (stages * stage_bytes));
  }
  __device__ __forceinline__ static PipelineBarriers& barriers() { return shared().pipeline; }
};

/// Unaligned inputs take the last stage out of the pipeline, for their rows' overhang.
template <class Config>
__device__ __forceinline__ Pipeline<Config> make_pipeline(const Params& params) {
  return Pipeline<Config>{Config::stages -
                          (Config::is_narrow && params.has_unaligned_input() ? 1 : 0)};
}

template <class Config>
__device__ __forceinline__ SharedAddress a_tile(Stage<Config> stage, int warpgroup = 0) {
  return stage.address() + (warpgroup * box_bytes);
}
template <class Config>
__device__ __forceinline__ SharedAddress b_tile(Stage<Config> stage) {
  return a_tile(stage, Config::consumer_warpgroups);
}

/// The named barrier within a consumer warpgroup.
__device__ __forceinline__ NamedBarrier<warpgroup_threads> consumer_barrier(int warpgroup) {
  return {1 + warpgroup};
}

/// In elements.
__device__ __forceinline__ std::int64_t offset_of(const Array& array, Coord at) {
  return (at.batch * array.batch_stride) + (at.row * array.row_stride) +
         (at.column * array.column_stride);
}

}  // namespace gemmet::detail::cuda::kernels::hopper
