#pragma once

// The producer warpgroup. Its first warp deals out the jobs and loads k and v, and each of the
// others loads q for one consumer. All run ahead of the consumers, across the ends of jobs.

#include "backends/cuda/attention/hopper/loads.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

template <class Config>
__device__ __forceinline__ void deal_jobs_and_load_keys(const Params& params) {
  using Keys = typename Config::Keys;
  const AttentionParams& attention = params.attention;
  const unsigned lane = threadIdx.x % 32;
  Pipeline<typename Config::Jobs> jobs;
  Pipeline<Keys> keys;
  if (attention.lengths || attention.query_starts || attention.key_starts) pdl_wait_and_trigger();

  // Jobs of few tiles go round the warpgroups, so that all stay busy.
  int first_warpgroup = 0;
  unsigned done = 0;
  for (int index = static_cast<int>(blockIdx.x); index < params.schedule.jobs;
       index = next_job(params, ++done)) {
    const auto slot = jobs.acquire();
    const Job job =
        deal_job<Config>(params, index, first_warpgroup, Config::control().tiles[slot.index]);
    if (lane < Config::warpgroups) slot.full().arrive();
    __syncwarp();
    first_warpgroup = (first_warpgroup + job.tiles) % Config::warpgroups;

    const auto rows_of = [&](const HeadMap& array, int block) {
      return HeadRows<Keys>{array, job.batch, job.key_head,
                            job.first_row + (block * Config::block_keys)};
    };
    if (done == 0) {
      if (job.blocks > 0 && !attention.page_table) {
        rows_of(params.k, 0).prefetch();
        rows_of(params.v, 0).prefetch();
      }
      pdl_wait_and_trigger();
    }
#pragma unroll 1
    for (int block = 0; block < job.blocks; ++block) {
      if (attention.page_table) {
        const PagedBlock<Config> pieces{params, job, block};
        pieces.load(params.k, keys.acquire());
        pieces.load(params.v, keys.acquire());
      } else {
        rows_of(params.k, block).load(keys.acquire());
        rows_of(params.v, block).load(keys.acquire());
      }
    }
  }
  const auto slot = jobs.acquire();
  if (lane < Config::warpgroups) {
    Config::control().tiles[slot.index][lane].blocks = Tile::no_more_jobs;
    slot.full().arrive();
  }
}

template <class Config>
__device__ __forceinline__ void load_queries(const Params& params, int warpgroup) {
  Pipeline<typename Config::Jobs> jobs;
  for (unsigned uses = 0;;) {
    const auto slot = jobs.wait();
    const Tile& tile = Config::control().tiles[slot.index][warpgroup];
    const int blocks = uniform(tile.blocks);
    if (blocks == Tile::no_more_jobs) return;
    if (blocks > 0) {
      const HeadRows<typename Config::Queries> rows{params.q, tile.batch, tile.head, tile.row};
      if (uses == 0) {
        rows.prefetch();
        pdl_wait_and_trigger();
      }
      const auto stage = Config::query_stage(warpgroup, uses++);
      stage.empty().wait(stage.phase ^ 1);
      rows.load(stage);
    }
    __syncwarp();
    release(slot);
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
