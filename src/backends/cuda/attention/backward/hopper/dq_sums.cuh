#pragma once

// How the keys' jobs add to dq. At each step a tile is left in shared memory, and an
// adder has TMA add it to the f32 sums, or store it if it is the first. To wait for its turn and
// for the addition to land can take longer than a step, so there are two adders.

#include "backends/cuda/attention/backward/hopper/products.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// One use of the tile. They are counted through all a block's jobs.
template <class Config>
struct DqHandover {
  __device__ __forceinline__ Mbarrier full() const {
    return Mbarrier::at(Config::control().dq_full[use % adders]);
  }
  __device__ __forceinline__ Mbarrier empty() const {
    return Mbarrier::at(Config::control().dq_empty[use % adders]);
  }
  __device__ __forceinline__ int phase() const { return static_cast<int>(use / adders % 2); }
  __device__ __forceinline__ static unsigned char* tile() {
    return dynamic_shared_memory() + Config::dq_offset;
  }

  /// A warpgroup has a box of the columns.
  __device__ __forceinline__ void give(const DqTotals& totals, int warp) const {
    const DqHandover last{use - 1};
    last.empty().wait(last.phase());
    store_sums(reinterpret_cast<float4*>(tile()) +
                   first_sum(Config::dq_columns, warp % warpgroup_warps) +
                   (warp / warpgroup_warps * 2 * Config::dq_columns),
               totals);
    fence_async_proxy();
    full().arrive();
  }

  unsigned use;
};

/// Passes on a warpgroup's columns of a step's dq. `warp` counts from the first that has any.
template <class Config>
__device__ __forceinline__ void deliver_dq(const TensorParams& params, const Job& job, Step step,
                                           unsigned use, int warp, const DqTotals& totals) {
  if (params.dq_source != DqSource::stored_by_key_jobs) {
    return DqHandover<Config>{use}.give(totals, warp);
  }
  const int row = step.column + (warp % warpgroup_warps * warp_rows);
  const int left = job.others - row;
  store_rows<typename Config::T>(
      params, dq, {job.batch, other_head(params, job, step), job.other_row + row, left, left},
      warp / warpgroup_warps * box_columns, totals);
}

template <class Config>
__device__ __forceinline__ void run_dq_warpgroup(const TensorParams& params, int warp) {
  Pipeline<typename Config::Jobs> jobs;
  Pipeline<typename Config::Own> own;
  Pipeline<typename Config::Ds> shared_ds;
  unsigned use = 0;
  while (true) {
    const auto slot = jobs.wait();
    const Job& job = Config::control().slots[slot.index];
    if (uniform(job.gradient) == Job::none) return;
    if (int steps = uniform(job.steps); steps > 0) {
      const auto keys = own.wait();
      Step step{uniform(job.column), uniform(job.member)};
#pragma unroll 1
      for (; steps > 0; --steps) {
        const auto ds = shared_ds.wait();
        DqTotals totals;
        multiply_keys<Config>(totals, ds.address(), keys.address());
        wgmma_commit();
        wgmma_wait<0>();
        fence_registers(totals);
        release(ds);
        if (steps == 1) release(keys);
        deliver_dq<Config>(params, job, step, use++, warp, totals);
        step.advance(params.group.size(), tile_rows);
      }
    }
    slot.empty().arrive();
  }
}

/// How many earlier jobs of the sequence have a step at these queries.
__device__ __forceinline__ unsigned turn_of(const Job& job, Step step) {
  constexpr int job_rows = 1 << hopper_job_rows_log;
  return min(job.first_row, job.high + job_rows - 2 - step.column) / job_rows;
}

template <class Config>
__device__ __forceinline__ void add_tile(const TensorParams& params, const Job& job, Step step,
                                         DqHandover<Config> handover) {
  const std::int64_t tile = query_tile_of(params, job, step);
  float* const sums = params.sums[dq].data + (tile * tile_rows * Config::dq_columns);
  const SharedAddress from = shared_address(handover.tile());
  const unsigned turn = turn_of(job, step);
  if (turn > 0) {
    for (unsigned now = 0; now < turn;) {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                   : "=r"(now)
                   : "l"(params.turns + tile)
                   : "memory");
    }
    asm volatile("fence.proxy.async.global;" ::: "memory");
  }
  handover.full().wait(handover.phase());
  if (turn == 0) {
    tma_store_bytes(sums, from, Config::dq_bytes);
  } else {
    asm volatile(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(sums),
        "r"(from), "n"(Config::dq_bytes)
        : "memory");
  }
  tma_wait_for_store_reads();
  handover.empty().arrive();
  asm volatile(
      "cp.async.bulk.wait_group 0; fence.proxy.async.global;"
      "red.release.gpu.global.add.u32 [%0], 1;" ::"l"(params.turns + tile)
      : "memory");
}

/// One thread runs it.
template <class Config>
__device__ __forceinline__ void run_adder(const TensorParams& params, unsigned adder) {
  Pipeline<typename Config::Jobs> jobs;
  unsigned use = 0;
  while (true) {
    const auto slot = jobs.wait();
    const Job& job = Config::control().slots[slot.index];
    if (job.gradient == Job::none) return;
    Step step{job.column, job.member};
    const int steps = params.dq_source == DqSource::stored_by_key_jobs ? 0 : job.steps;
#pragma unroll 1
    for (int i = 0; i < steps; ++i, ++use) {
      if (use % adders == adder) add_tile<Config>(params, job, step, {use});
      step.advance(params.group.size(), tile_rows);
    }
    slot.empty().arrive();
  }
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
