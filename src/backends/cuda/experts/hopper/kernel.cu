// A persistent, warp-specialised grouped GEMM. The pipeline runs on from one tile to the next, so
// weights keep streaming under each epilogue.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/hopper/epilogue.cuh"
#include "backends/cuda/experts/hopper/loads.cuh"
#include "backends/cuda/experts/hopper/scheduler.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper {
namespace {

__device__ __forceinline__ void consume(const Params& params, int side) {
  Pipeline<Shared> pipeline;
  JobReader reader;
  int turn = 0;
  pdl_wait_and_trigger();
  for (Job job = reader.take(); job.rows > 0; job = reader.take()) {
    if (is_padding(params, job)) {
      Finisher<float>{params, job.column}.zero(job.first_row, job.rows);
      continue;
    }
    Accumulators acc = {};
    mainloop(acc, params, pipeline, side, job.rows);
    params.is_plain ? store_tile(acc, params, job, side, turn) : finish_tile(acc, params, job);
  }
  if (threadIdx.x % warpgroup_threads == 0) tma_wait_for_store_reads();
}

__global__ void __launch_bounds__(threads, 1) grouped_wgmma(const __grid_constant__ Params params) {
  const int warp = uniform_warp_index();
  if (threadIdx.x == 0) {
    Shared& shared = Shared::own();
    for (int stage = 0; stage < Shared::stages; ++stage) {
      Stage<Shared>{stage}.init(1 + (params.gathers ? 32 * gather_warps : 0),
                                consumer_warps * params.cluster_blocks);
    }
    Mbarrier::at(shared.job_posted).init(1);
    Mbarrier::at(shared.job_read).init(consumer_warps + 1 + (params.gathers ? gather_warps : 0));
    Mbarrier::at(shared.claim_barrier).init(1);
  }
  __syncthreads();
  if (params.cluster_blocks == 2) {
    // Both blocks' barriers must be initialised before either multicasts.
    cluster_arrive();
    cluster_wait();
  }
  if (warp < consumer_warps) {
    increase_registers_to<200>();
    consume(params, warp / warpgroup_warps);
  } else {
    decrease_registers_to<104>();
    if (warp == scheduler_warp) {
      schedule(params);
    } else if (warp == producer_warp) {
      if (elect_one()) produce(params);
    } else if (params.gathers) {
      gather(params);
    }
  }
}

cudaError_t launch_grouped(const Params& params, const Target& target, cudaStream_t stream) {
  const int size = params.cluster_blocks;
  const std::int64_t clusters =
      std::min<std::int64_t>(params.groups.most_row_tiles(params.height) * params.cluster_columns(),
                             target.multiprocessors / size);
  return launch_clusters(grouped_wgmma, grid_for(clusters * size), threads, size, sizeof(Shared),
                         target, stream, params);
}

}  // namespace

Launcher<Params> launcher() {
  return allow_shared_memory(grouped_wgmma, sizeof(Shared)) ? launch_grouped : nullptr;
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
