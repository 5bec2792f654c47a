#pragma once

// Filling the stages. One thread loads the weights by TMA, and x too unless two warps gather it.
//
// A tile's last unit of rows may hold another group's, or stale ones. Each row is a column of
// wgmma's result, so those reach only sums that are never stored.

#include "backends/cuda/experts/copies.cuh"
#include "backends/cuda/experts/hopper/config.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper {

/// Weights that no other tile reads leave the L2 cache first, which keeps x there.
__device__ __forceinline__ std::uint64_t weights_policy(bool is_alone) {
  std::uint64_t policy = 0;
  if (is_alone) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

__device__ __forceinline__ void load_with_policy(const TmaBox& box, SharedAddress to,
                                                 Mbarrier barrier, std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(box.map), "r"(box.inner), "r"(box.outer), "r"(box.batch), "r"(barrier.address),
      "l"(policy)
      : "memory");
}

/// One k block of `count` rows, from the job's row `first` on.
__device__ __forceinline__ void load_rows(const Params& params, const Job& job, int first,
                                          int count, int k, SharedAddress block, Mbarrier full) {
#pragma unroll 1
  while (count > 0) {
    const int map = min(31 - __clz(count / least_box_rows), x_maps - 1);
    const TmaBox box{&params.x_map[map], k, job.first_row + first, 0};
    const SharedAddress to = block + x_offset + (first * row_bytes);
    params.cluster_blocks == 2 ? box.load_multicast(to, full, 0b11) : box.load(to, full);
    first += least_box_rows << map;
    count -= least_box_rows << map;
  }
}

__device__ __forceinline__ void load_job(const Params& params, const Job& job,
                                         Pipeline<Shared>& pipeline) {
  // How many stages before a job's last the scheduler may post the next.
  constexpr int lead = 2;
  const int k_blocks = k_blocks_of(params);
  const int depth = job.blocks_per_stage();
  const int release_at = max((k_blocks - 1) / depth - lead, 0) * depth;
  const std::uint64_t policy = weights_policy(job.is_alone != 0);
  // Each block of a cluster loads half of the rows for both.
  const int unit = least_box_rows * params.cluster_blocks;
  const int own_rows = params.gathers ? 0 : (job.rows + unit - 1) / unit * least_box_rows;
  const int block_bytes = x_offset + (own_rows * params.cluster_blocks * row_bytes);
  // TMA is slow to fill in zeros, so a side that is past the last output repeats the last box.
  const int last_line = (static_cast<int>(params.n) - 1) / side_lines * side_lines;
#pragma unroll 1
  for (int first = 0; first < k_blocks; first += depth) {
    const int blocks = min(depth, k_blocks - first);
    const Stage<Shared> stage = pipeline.acquire();
    stage.full().arrive_expect_tx(blocks * block_bytes);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int line = min(job.column + params.side_offset(side), last_line);
      const int group = params.sides[side].group_stride == 0 ? 0 : job.group;
#pragma unroll 1
      for (int block = 0; block < blocks; ++block) {
        const int k = (first + block) * block_k;
        load_with_policy({&params.weight_maps[side], params.is_k_major ? k : line,
                          params.is_k_major ? line : k, group},
                         stage.address() + (block * thin_block_bytes) + (side * side_bytes),
                         stage.full(), policy);
      }
    }
#pragma unroll 1
    for (int block = 0; block < blocks; ++block) {
      load_rows(params, job, cluster_rank(params) * own_rows, own_rows, (first + block) * block_k,
                stage.address() + (block * thin_block_bytes), stage.full());
    }
    if (first == release_at) JobReader::release();
  }
}

__device__ __forceinline__ void produce(const Params& params) {
  for (const CUtensorMap& map : params.weight_maps) prefetch_tensor_map(map);
  if (!params.gathers) {
    for (const CUtensorMap& map : params.x_map) prefetch_tensor_map(map);
  }
  Pipeline<Shared> pipeline;
  JobReader reader;
  cudaGridDependencySynchronize();
  for (Job job = reader.read(); job.rows > 0; job = reader.read()) {
    is_padding(params, job) ? JobReader::release() : load_job(params, job, pipeline);
  }
  // The other block's consumers still arrive at this block's empty barriers.
  if (params.cluster_blocks == 2) pipeline.drain();
}

/// The gathering threads copy this many rows at once, a vector each. They skip the batches of such
/// passes that a tile lacks.
constexpr int pass_rows = 32 * gather_warps / 8;
constexpr int batch_passes = 8;
using TakenRows = int[most_rows / pass_rows / batch_passes][batch_passes];

/// The rows of x that a thread copies, which is the job's `own_row` in each pass.
__device__ __forceinline__ void take_rows(TakenRows& rows, const Params& params, const Job& job,
                                          int own_row) {
  bool is_bad = false;
  int first = own_row;
#pragma unroll
  for (auto& batch : rows) {
    // A batch's indices are all requested before the first is checked.
    std::int64_t taken[batch_passes] = {};
    if (first < job.rows) {
#pragma unroll
      for (int i = 0; i < batch_passes; ++i) {
        const int row = job.first_row + min(first + (i * pass_rows), job.rows - 1);
        taken[i] = params.take ? params.take[row] : row;
      }
    }
#pragma unroll
    for (int i = 0; i < batch_passes; ++i) {
      const bool exists = taken[i] >= 0 && taken[i] < params.tokens;
      is_bad |= !exists;
      batch[i] = exists ? static_cast<int>(taken[i]) : 0;
    }
    first += batch_passes * pass_rows;
  }
  if (is_bad) params.fault.report(BadIndex::take);
}

/// `copy(to, from)` for a thread's vector of each of its rows. `x` is that vector in row 0.
template <class Copy>
__device__ __forceinline__ void copy_rows(const TakenRows& rows, int passes, int tile_rows,
                                          const std::uint16_t* x, int row_stride, SharedAddress to,
                                          Copy copy) {
#pragma unroll
  for (int first = 0; first < most_rows / pass_rows; first += batch_passes) {
    if (first * pass_rows >= tile_rows) break;
    // A copy holds its address's registers for a while, so each of a batch has its own.
    const std::uint16_t* from[batch_passes];
#pragma unroll
    for (int i = 0; i < batch_passes; ++i) {
      from[i] = advanced(x, rows[first / batch_passes][i], row_stride);
    }
#pragma unroll
    for (int i = 0; i < batch_passes; ++i) {
      if (first + i < passes) copy(to + ((first + i) * pass_rows * row_bytes), from[i]);
    }
  }
}

__device__ __forceinline__ void gather(const Params& params) {
  const int own_row = threadIdx.x / 8 % pass_rows;
  const int vector = threadIdx.x % 8;
  const int offset = x_offset + (own_row * row_bytes) + (16 * (vector ^ own_row));
  const int k_blocks = k_blocks_of(params);
  const auto row_stride = static_cast<int>(params.x.row_stride);
  Pipeline<Shared> pipeline;
  JobReader reader;
  cudaGridDependencySynchronize();
  for (Job job = reader.take(); job.rows > 0; job = reader.take()) {
    if (is_padding(params, job)) continue;
    TakenRows rows;
    take_rows(rows, params, job, own_row);
    const int passes = (job.rows - own_row + pass_rows - 1) / pass_rows;
    const int depth = job.blocks_per_stage();
#pragma unroll 1
    for (int first = 0; first < k_blocks; first += depth) {
      const Stage<Shared> stage = pipeline.acquire();
#pragma unroll 1
      for (int block = 0; block < min(depth, k_blocks - first); ++block) {
        const int k = (first + block) * block_k;
        const auto* const x = static_cast<const std::uint16_t*>(params.x.data) + k;
        const SharedAddress slot = stage.address() + (block * thin_block_bytes) + offset;
        // A copy that may fill in zeros takes four times the instructions.
        if (const int left = static_cast<int>(params.k) - k; left >= block_k) {
          copy_rows(
              rows, passes, job.rows, x + (8 * vector), row_stride, slot,
              [](SharedAddress to, const void* from) { cp_async_or_zero<16>(to, from, true); });
        } else {
          const int bytes = vector_bytes_left(left - (8 * vector));
          copy_rows(
              rows, passes, job.rows, x + (bytes > 0 ? 8 * vector : 0), row_stride, slot,
              [bytes](SharedAddress to, const void* from) { cp_async_part(to, from, bytes); });
        }
      }
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(stage.full().address)
                   : "memory");
    }
  }
  cp_async_wait_all();
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
