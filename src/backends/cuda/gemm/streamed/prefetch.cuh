#pragma once

// Keeps DRAM busy between kernels. With PDL a block is resident while earlier kernels still run,
// and one more warp then prefetches its weights into L2. The cache is coherent, so that is safe
// even if an earlier kernel writes them. The warp goes at about DRAM's rate, since a burst would
// queue ahead of those kernels' own loads, and stays ahead until the block's loads overtake it.
//
// It also triggers the next kernel's launch, as the requests near the end of the block's share.
// So each product starts to prefetch when the one before it is about to leave DRAM idle.

#include "backends/cuda/gemm/streamed/share.cuh"

namespace gemmet::detail::cuda::kernels::streamed {

#if __CUDA_ARCH__ >= 900

/// As many bytes as a step loads, but in runs that suit DRAM's pages: one for each lane.
__device__ __forceinline__ void prefetch_step(const Params& params, const Share& share, int step) {
  constexpr int run_bytes = step_bytes / 32;
  const int tile = share.first_tile + (step / params.tile_steps * params.clusters);
  const int run = (step % params.tile_steps * 32) + (threadIdx.x % 32);
  const char* const line = weights_of(params, tile, run & (params.tile_lines() - 1));
  const int begin = (2 * share.first_k) + (run / params.tile_lines() * run_bytes);
  const int bytes = min(run_bytes, (2 * params.k) - begin);
  if (line == nullptr || bytes <= 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(line + begin), "r"(bytes));
}

/// `issued` counts the steps whose loads the workers have issued.
__device__ __forceinline__ void prefetch_share(const Params& params, const Share& share,
                                               int& issued) {
  const Prefetch& pace = params.prefetch;
  for (int step = 0; step < share.steps;) {
    const auto start = static_cast<unsigned>(clock());
    const int loaded = __shfl_sync(~0U, threadIdx.x % 32 == 0 ? atomicOr(&issued, 0) : 0, 0);
    if (loaded > step) return;
    if (step < loaded + pace.ahead) {
      prefetch_step(params, share, step++);
      if (step >= share.steps - pace.lead) cudaTriggerProgrammaticLaunchCompletion();
      if (step == share.steps) return;
    } else {
      cudaGridDependencySynchronize();
    }
    while (static_cast<unsigned>(clock()) - start < pace.interval) __nanosleep(32);
    __syncwarp();
  }
}

#endif

}  // namespace gemmet::detail::cuda::kernels::streamed
