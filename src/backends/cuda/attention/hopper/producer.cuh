#pragma once

// The producer warp, which deals out the jobs and loads q, k and v. It runs ahead of the consumers,
// across the ends of jobs.

#include "backends/cuda/attention/hopper/loads.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

template <class Config>
class Producer {
 public:
  __device__ __forceinline__ explicit Producer(const Params& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    const AttentionParams& attention = params_.attention;
    if (attention.lengths || attention.query_starts || attention.key_starts ||
        attention.page_table) {
      pdl_wait_and_trigger();
    }
    Pipeline<typename Config::Jobs> jobs;
    Dealer<Config> dealer{params_};
    for (bool is_first = true; dealer.has_job(); is_first = false) {
      Tile tile;
      const Job job = dealer.deal(tile);
      if (is_first) Config::producer_start().sync();
      publish(jobs.acquire(), tile);
      if (is_first) prefetch(job);
      load(job, tile, is_first);
      dealer.advance();
    }
    publish(jobs.acquire(), Tile{0, Tile::no_more_jobs});
  }

 private:
  using Keys = typename Config::Keys;
  using Queries = typename Config::Queries;

  /// Lane w speaks for warpgroup w.
  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  __device__ __forceinline__ static void publish(const Stage<typename Config::Jobs>& slot,
                                                 const Tile& tile) {
    if (lane() < Config::warpgroups) {
      Config::control().tiles[slot.index][lane()] = tile;
      slot.full().arrive();
    }
    __syncwarp();
  }

  __device__ __forceinline__ HeadRows<Keys> rows_of(const HeadMap& array, const Job& job,
                                                    int block) const {
    return {array, job.batch, job.key_head, job.first_row + (block * Config::block_keys)};
  }

  /// The L2 cache is coherent, so this may precede the PDL wait.
  __device__ __forceinline__ void prefetch(const Job& job) const {
    if (job.blocks > 0 && !params_.attention.page_table && elect_one()) {
      rows_of(params_.k, job, 0).prefetch();
      rows_of(params_.v, job, 0).prefetch();
    }
    __syncwarp();
    pdl_wait_and_trigger();
  }

  /// TMA keeps to the order of issue, which is therefore that of need.
  __device__ __forceinline__ void load(const Job& job, const Tile& tile, bool is_first) {
#pragma unroll 1
    for (int block = 0; block < job.blocks; ++block) {
      PagedBlock<Config> pieces;
      if (params_.attention.page_table) pieces.look_up(params_, job, block);
      const auto load_block = [&](const HeadMap& array) {
        const Stage<Keys> stage = keys_.acquire();
        if (params_.attention.page_table) {
          pieces.load(params_, array, job, stage);
        } else if (elect_one()) {
          rows_of(array, job, block).load(stage);
        }
        __syncwarp();
      };
      load_block(params_.k);
      if (block == 0 && !is_first) load_queries(tile);
      load_block(params_.v);
    }
    if (tile.blocks > 0) ++query_loads_;
  }

  __device__ __forceinline__ void load_queries(const Tile& tile) {
    // The whole warp waits. If lanes did, ptxas would take all the producer's loop for divergent.
#pragma unroll 1
    for (unsigned left = __ballot_sync(~0U, tile.blocks > 0); left != 0; left &= left - 1) {
      const int warpgroup = __ffs(static_cast<int>(left)) - 1;
      const auto its = [&](int value) { return __shfl_sync(~0U, value, warpgroup); };
      const Stage<Queries> stage = Config::query_stage(warpgroup, its(query_loads_));
      const HeadRows<Queries> rows{params_.q, tile.batch, its(tile.head), its(tile.row)};
      stage.empty().wait(stage.phase ^ 1);
      if (elect_one()) rows.load(stage);
      __syncwarp();
    }
  }

  const Params& params_;
  Pipeline<Keys> keys_;
  int query_loads_ = 0;
};

/// The consumers' wait for the kernel before. Each loads its own q for the block's first job, so
/// that all those loads leave at once. A whole warpgroup calls it.
template <class Config>
__device__ __forceinline__ void load_first_queries(const Params& params, int warpgroup, int warp) {
  if (warp == 0) {
    Stage<typename Config::Jobs>{}.full().wait(0);
    const Tile& tile = Config::control().tiles[0][warpgroup];
    if (uniform(tile.blocks) > 0 && elect_one()) {
      const HeadRows<typename Config::Queries> rows{params.q, tile.batch, tile.head, tile.row};
      rows.prefetch();
      pdl_wait_and_trigger();
      rows.load(Config::query_stage(warpgroup, 0));
    }
    __syncwarp();
  }
  pdl_wait_and_trigger();
}

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
