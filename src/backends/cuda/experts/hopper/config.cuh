#pragma once

// What a block's warps agree on: their roles, the layout of shared memory, and the next tile.

#include "backends/cuda/experts/finish.cuh"
#include "backends/cuda/experts/hopper/params.hpp"
#include "backends/cuda/experts/tiles.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper {

using namespace sm90;

/// A consumer warpgroup for each side, and one warpgroup for the other roles.
constexpr int consumer_warps = 2 * warpgroup_warps;
constexpr int gather_warps = 2;
constexpr int producer_warp = consumer_warps + gather_warps;
constexpr int scheduler_warp = producer_warp + 1;
constexpr int threads = 3 * warpgroup_threads;

/// A k block is 128 bytes of each side's lines and then of the rows.
constexpr int block_k = 64;
constexpr int row_bytes = 128;
constexpr int side_bytes = side_lines * row_bytes;
constexpr int x_offset = 2 * side_bytes;

/// A stage holds two k blocks of a tile with at most this many rows. That keeps twice the weights
/// in flight, and reads longer runs of each DRAM page.
constexpr int thin_rows = 64;
constexpr int thin_block_bytes = x_offset + (thin_rows * row_bytes);

/// A tile as the scheduler hands it out. It has no rows past the last.
struct alignas(16) Job {
  int group;
  int first_row;
  /// Its first output, which may be past the last in a cluster's second block.
  int column;
  short rows;
  short is_alone;

  __device__ __forceinline__ int blocks_per_stage() const { return rows <= thin_rows ? 2 : 1; }
};

/// It is also the pipeline's Storage.
struct Shared {
  static constexpr int stages = 4;
  static constexpr int stage_bytes = x_offset + (most_rows * row_bytes);
  static_assert(2 * thin_block_bytes <= stage_bytes);

  unsigned char ring[stages * stage_bytes];
  /// The epilogue's.
  float staging[finish_rows * sums_pitch];
  PipelineBarriers pipeline;
  Job job;
  std::uint64_t job_posted;
  std::uint64_t job_read;
  /// For the index of a cluster's next tile, which its first block claims.
  std::uint64_t claim_barrier;
  int claimed;

  __device__ __forceinline__ static Shared& own() {
    return *reinterpret_cast<Shared*>(dynamic_shared_memory());
  }
  __device__ __forceinline__ static unsigned char* buffers() { return own().ring; }
  __device__ __forceinline__ static PipelineBarriers& barriers() { return own().pipeline; }
};

/// A role's end of the one slot through which the scheduler posts each Job.
class JobReader {
 public:
  /// For one thread, which then calls `release`.
  __device__ __forceinline__ Job read() {
    wait();
    return Shared::own().job;
  }
  __device__ __forceinline__ static void release() {
    Mbarrier::at(Shared::own().job_read).arrive();
  }

  /// For a whole warp. The shuffles tell the compiler that the job is warp-uniform.
  __device__ __forceinline__ Job take() {
    wait();
    uint4 words{};
    if (threadIdx.x % 32 == 0) words = reinterpret_cast<const uint4&>(Shared::own().job);
    words = {__shfl_sync(~0U, words.x, 0), __shfl_sync(~0U, words.y, 0),
             __shfl_sync(~0U, words.z, 0), __shfl_sync(~0U, words.w, 0)};
    if (threadIdx.x % 32 == 0) release();
    return as_chunk<Job>(words).values[0];
  }

 private:
  __device__ __forceinline__ void wait() {
    Mbarrier::at(Shared::own().job_posted).wait(phase_);
    phase_ ^= 1;
  }

  int phase_ = 0;
};

__device__ __forceinline__ int k_blocks_of(const Params& params) {
  return (static_cast<int>(params.k) + block_k - 1) / block_k;
}

__device__ __forceinline__ bool is_padding(const Params& params, const Job& job) {
  return job.group == static_cast<int>(params.groups.count);
}

__device__ __forceinline__ int cluster_rank(const Params& params) {
  return static_cast<int>(blockIdx.x) & (params.cluster_blocks - 1);
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
