#pragma once

// The producer warp, which draws the jobs and loads their tiles. It runs ahead of the consumers,
// across the ends of jobs.

#include "backends/cuda/attention/backward/hopper/config.cuh"
#include "backends/cuda/sm90/tma_nd.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

template <class Config>
class Producer {
 public:
  __device__ __forceinline__ explicit Producer(const HopperParams& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    // A job may wait for those before it only if running blocks have drawn them.
    const bool draws_first = Config::is_fused && params_.dq_source == DqSource::added_in_order;
    const int first_drawn = draws_first ? 0 : static_cast<int>(gridDim.x);
    int index = draws_first ? uniform(draw()) : static_cast<int>(blockIdx.x);
    Pipeline<typename Config::Jobs> jobs;
    while (true) {
      const auto slot = jobs.acquire();
      Job& job = Config::control().slots[slot.index];
      if (elect_one()) {
        if (index < params_.schedule.jobs) {
          job = job_at(params_, index);
        } else {
          job.gradient = Job::none;
        }
        slot.full().arrive();
      }
      __syncwarp();
      if (index >= params_.schedule.jobs) return;
      index = first_drawn + uniform(load(job));
    }
  }

 private:
  /// Lane 0 gets it.
  __device__ __forceinline__ int draw() const {
    return threadIdx.x == 0 ? static_cast<int>(atomicAdd(params_.next_job, 1)) : 0;
  }

  __device__ __forceinline__ static void load_tile(const hopper_attention::HeadMap& array,
                                                   int batch, int head, int row, SharedAddress to,
                                                   Mbarrier barrier) {
#pragma unroll
    for (int i = 0; i < Config::boxes; ++i) {
      const TmaBox4d box{
          &array.map,
          {i * box_columns, row, min(head, array.last_head), min(batch, array.last_batch)}};
      box.load(to + (i * box_bytes), barrier);
    }
  }

  __device__ __forceinline__ void load_own(const Job& job) {
    const auto stage = own_.acquire();
    if (elect_one()) {
      const int tiles = consumers * (job.gradient == dv ? 1 : 2);
      stage.full().arrive_expect_tx(tiles * Config::tile_bytes);
#pragma unroll 1
      for (int i = 0; i < tiles; ++i) {
        load_tile(params_.maps[job.gradient == dq ? 0 : 1][i / consumers], job.batch, job.head,
                  job.row + (i % consumers * tile_rows), stage.address() + (i * Config::tile_bytes),
                  stage.full());
      }
    }
    __syncwarp();
  }

  /// With the statistics of a tile, unless its number is negative.
  template <class Storage>
  __device__ __forceinline__ void load_other(Pipeline<Storage>& pipeline, const Job& job, Step step,
                                             int operand, int statistics) const {
    const auto stage = pipeline.acquire();
    if (elect_one()) {
      stage.full().arrive_expect_tx(Config::tile_bytes +
                                    (statistics < 0 ? 0 : Config::statistics_bytes));
      load_tile(params_.maps[job.gradient == dq ? 1 : 0][operand], job.batch,
                other_head(params_, job, step), job.other_row + step.column, stage.address(),
                stage.full());
      if (statistics >= 0) {
        asm volatile(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1], %2, [%3];" ::"r"(shared_address(Config::statistics_in(stage))),
            "l"(statistics_of(params_, statistics)), "n"(Config::statistics_bytes),
            "r"(stage.full().address)
            : "memory");
      }
    }
    __syncwarp();
  }

  /// Draws the next job as late as hides the atomic's latency, since a block that drew early would
  /// unbalance the end.
  __device__ __forceinline__ int load(const Job& job) {
    const int steps = uniform(job.steps);
    if (steps == 0) return draw();
    const bool of_keys = uniform(job.gradient) != dq;
    const int held_operand = uniform(job.gradient) == dv ? 1 : 0;
    Step step{uniform(job.column), uniform(job.member)};
    int drawn = 0;
#pragma unroll 1
    for (int i = 0; i < steps; ++i) {
      // The last job may still need the own tiles' stage, so a step goes first.
      if (i == (Config::Own::stages > 1 ? 0 : 1)) load_own(job);
      if (i == max(steps - 2, 0)) drawn = draw();
      const int own_tile = !of_keys && i == 0 ? job.own_tile : -2;
      load_other(held_, job, step, held_operand,
                 of_keys ? query_tile_of(params_, job, step) : own_tile);
      load_other(brief_, job, step, 1 - held_operand,
                 own_tile >= 0 && job.rows > tile_rows ? own_tile + 1 : own_tile);
      step.advance(of_keys ? params_.group.size() : 1, tile_rows);
    }
    if (Config::Own::stages == 1 && steps == 1) load_own(job);
    return drawn;
  }

  const HopperParams& params_;
  Pipeline<typename Config::Own> own_;
  Pipeline<typename Config::Held> held_;
  Pipeline<typename Config::Brief> brief_;
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward
