#pragma once

// The producers, which run ahead of the consumers, across the ends of jobs. Each is one thread of a
// warp of its own, since one alone would take longer than a short job or a narrow head's step.

#include "backends/cuda/attention/backward/hopper/config.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/sm90/tma_nd.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// One sequence of q, k, v or dout.
template <class Config>
class TileSource {
 public:
  __device__ __forceinline__ TileSource(const hopper_attention::HeadMap& array, int batch)
      : map_(&array.map), last_head_(array.last_head), batch_(min(batch, array.last_batch)) {}

  __device__ __forceinline__ void load(int head, int row, SharedAddress to,
                                       Mbarrier barrier) const {
#pragma unroll
    for (int i = 0; i < Config::boxes; ++i) {
      TmaBox4d{map_, {i * box_columns, row, min(head, last_head_), batch_}}.load(
          to + (i * box_bytes), barrier);
    }
  }

 private:
  const CUtensorMap* map_;
  int last_head_;
  int batch_;
};

/// A block draws its next job only as the last is nearly loaded. To draw earlier would unbalance
/// the end.
template <class Config>
__device__ __forceinline__ Mbarrier may_draw() {
  return Mbarrier::at(Config::control().may_draw);
}

template <class Config>
__device__ __forceinline__ void load_own(const HopperParams& params, const Job& job,
                                         const Stage<typename Config::Own>& stage) {
  const int operands = Config::size > most_joint_size && job.gradient == dv ? 1 : 2;
  stage.full().arrive_expect_tx(operands * consumers * Config::tile_bytes);
#pragma unroll
  for (int operand = 0; operand < operands; ++operand) {
    const TileSource<Config> source{params.maps[job.gradient == dq ? 0 : 1][operand], job.batch};
#pragma unroll
    for (int i = 0; i < consumers; ++i) {
      source.load(job.head, job.row + (i * tile_rows),
                  stage.address() + (((operand * consumers) + i) * Config::tile_bytes),
                  stage.full());
    }
  }
}

/// Draws and publishes the jobs, and loads their own tiles. The kernel before this one is
/// `prepare`, which has itself waited, so the call's operands can be read at once.
template <class Config>
__device__ __forceinline__ void run_scheduler(const HopperParams& params) {
  // A job may wait for those before it only if running blocks have drawn them.
  const bool draws_first = Config::is_fused && params.dq_source == DqSource::added_in_order;
  Pipeline<typename Config::Jobs> jobs;
  Pipeline<typename Config::Own> own;
  for (unsigned taken = 0;; ++taken) {
    int index = static_cast<int>(blockIdx.x);
    if (taken > 0 || draws_first) {
      pdl_wait();
      index = static_cast<int>(atomicAdd(params.next_job, 1) + (draws_first ? 0 : gridDim.x));
    }
    const auto slot = jobs.acquire();
    Job& job = Config::control().slots[slot.index];
    if (index >= params.schedule.jobs) {
      job.gradient = Job::none;
      return slot.full().arrive();
    }
    job = job_at(params, index);
    slot.full().arrive();
    if (job.steps > 0) load_own<Config>(params, job, own.acquire());
    may_draw<Config>().wait(static_cast<int>(taken % 2));
  }
}

/// Loads the tiles of the steps.
template <class Config>
class StepLoader {
 public:
  __device__ __forceinline__ explicit StepLoader(const HopperParams& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    Pipeline<typename Config::Jobs> jobs;
    while (true) {
      const auto slot = jobs.wait();
      const Job& job = Config::control().slots[slot.index];
      if (job.gradient == Job::none) return;
      if (job.steps == 0) {
        may_draw<Config>().arrive();
      } else if (!Config::is_fused && job.gradient == dq) {
        load_steps<false>(job);
      } else {
        load_steps<true>(job);
      }
      slot.empty().arrive();
    }
  }

 private:
  template <class Storage>
  __device__ __forceinline__ void load_tile(const Stage<Storage>& stage,
                                            const TileSource<Config>& source, int head, int row,
                                            bool has_statistics, int tile) const {
    stage.full().arrive_expect_tx(Config::tile_bytes +
                                  (has_statistics ? Config::statistics_bytes : 0));
    source.load(head, row, stage.address(), stage.full());
    if (!has_statistics) return;
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1], %2, [%3];" ::"r"(shared_address(Config::statistics_in(stage))),
        "l"(statistics_of(params_, tile)), "n"(Config::statistics_bytes), "r"(stage.full().address)
        : "memory");
  }

  template <bool OfKeys>
  __device__ __forceinline__ void load_steps(const Job& job) {
    const int held_operand = Config::size > most_joint_size && job.gradient == dv ? 1 : 0;
    const auto& maps = params_.maps[OfKeys ? 0 : 1];
    const TileSource<Config> held{maps[held_operand], job.batch};
    const TileSource<Config> brief{maps[1 - held_operand], job.batch};
    const int first_head = other_head(params_, job, {});
    const int first_row = job.other_row;
    const int first_tile = OfKeys ? query_tile_of(params_, job, {}) : job.own_tile;
    const int second_tile = job.rows > tile_rows ? first_tile + 1 : first_tile;
    const int steps = job.steps;
    Step step{job.column, job.member};
#pragma unroll 1
    for (int i = 0; i < steps; ++i) {
      if (i == max(steps - 2, 0)) may_draw<Config>().arrive();
      const int head = first_head + step.member;
      const int row = first_row + step.column;
      const int tile = first_tile + (OfKeys ? tiles_past_first(params_, step) : 0);
      load_tile(held_.acquire(), held, head, row, OfKeys || i == 0, tile);
      load_tile(brief_.acquire(), brief, head, row, !OfKeys && i == 0, second_tile);
      step.advance(OfKeys ? params_.group.size() : 1, tile_rows);
    }
  }

  const HopperParams& params_;
  Pipeline<typename Config::Held> held_;
  Pipeline<typename Config::Brief> brief_;
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward
