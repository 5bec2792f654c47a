#pragma once

// One thread fills the stages by TMA, and keeps DRAM busy between kernels.
//
// With PDL a block is resident while earlier kernels still run, and it then prefetches its weights
// into L2. The cache is coherent, so that is safe even if an earlier kernel writes them. It goes at
// about DRAM's rate, since a burst would queue ahead of those kernels' own loads, and goes
// on until its loads overtake it.
//
// The next kernel's launch is triggered as the requests near the end of the block's share. So each
// product starts to prefetch when the one before it is about to leave DRAM idle.

#include "backends/cuda/gemm/hopper/streamed/share.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::streamed {

/// A place in a block's steps.
struct Cursor {
  __device__ __forceinline__ Cursor(const Params& params, const Share& share)
      : output(share.first_tile * params.tile_outputs()),
        chunk(share.first_chunk),
        left((params.tiles - share.first_tile + params.clusters - 1) / params.clusters *
             params.tile_steps) {}

  __device__ __forceinline__ void advance(const Params& params) {
    if (--left <= params.prefetch.lead) cudaTriggerProgrammaticLaunchCompletion();
    chunk += 1 << params.step_chunks_log;
    if (++step < params.tile_steps) return;
    chunk -= step << params.step_chunks_log;
    step = 0;
    output += params.clusters * params.tile_outputs();
  }

  int output;
  int chunk;
  /// Over all the block's tiles.
  int left;
  int step = 0;
};

__device__ __forceinline__ bool has_completed(Mbarrier barrier) {
  int done = 0;
  asm volatile(
      "{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p;}"
      : "=r"(done)
      : "r"(barrier.address)
      : "memory");
  return done != 0;
}

/// Weights that were read make room in L2 before those that were only prefetched.
__device__ __forceinline__ void load_weights(const CUtensorMap& map, const Cursor& at, unsigned to,
                                             Mbarrier barrier) {
  asm volatile(
      "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], policy;}" ::"r"(to),
      "l"(&map), "r"(0), "r"(at.output), "r"(at.chunk), "r"(barrier.address)
      : "memory");
}

__device__ __forceinline__ void produce(const Params& params, const Share& share,
                                        Barriers& barriers) {
  sm90::prefetch_tensor_map(params.first);
  if (params.is_gated) sm90::prefetch_tensor_map(params.second);
  if (!params.norm.is_present) sm90::prefetch_tensor_map(params.x);
  Cursor loaded{params, share};
  Cursor fetched = loaded;
  auto last = static_cast<unsigned>(clock()) - params.prefetch.interval;
  const auto may_prefetch = [&] {
    return fetched.left > max(loaded.left - params.prefetch.ahead, 0) &&
           fetched.left <= loaded.left;
  };
  const auto prefetch_if_due = [&] {
    const auto now = static_cast<unsigned>(clock());
    if (now - last < params.prefetch.interval) return;
    last = now;
    sm90::TmaBox{&params.first, 0, fetched.output, fetched.chunk}.prefetch();
    if (params.is_gated) sm90::TmaBox{&params.second, 0, fetched.output, fetched.chunk}.prefetch();
    fetched.advance(params);
  };
  while (may_prefetch() && !has_completed(Mbarrier::at(barriers.start))) prefetch_if_due();
  cudaGridDependencySynchronize();

  const SharedLayout& shared = params.shared;
#pragma unroll 1
  for (Slot slot; loaded.left > 0; slot.advance(params)) {
    const Mbarrier full = Mbarrier::at(barriers.full[slot.index]);
    const unsigned stage = share.ring + (slot.index * shared.stage_bytes);
    Mbarrier::at(barriers.empty[slot.index]).wait(slot.phase ^ 1);
    full.arrive_expect_tx(shared.step_bytes);
    load_weights(params.first, loaded, stage, full);
    if (params.is_gated) load_weights(params.second, loaded, stage + shared.second_offset, full);
    if (!params.norm.is_present) {
      sm90::TmaBox{&params.x, 0, 0, loaded.chunk}.load(stage + shared.x_offset, full);
    }
    loaded.advance(params);
    if (may_prefetch()) prefetch_if_due();
  }
}

}  // namespace gemmet::detail::cuda::kernels::streamed
