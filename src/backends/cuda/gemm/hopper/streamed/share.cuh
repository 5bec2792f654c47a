#pragma once

// What a block's warps agree on: its share of the weights, and its barriers.

#include "backends/cuda/gemm/hopper/streamed/params.hpp"
#include "backends/cuda/gemm/norm_prologue.cuh"
#include "backends/cuda/sm90/barriers.cuh"

namespace gemmet::detail::cuda::kernels::streamed {

using sm90::Mbarrier;

/// The stages' count and size are known only at run time, which sm90::Pipeline does not allow.
struct Barriers {
  std::uint64_t full[max_stages];
  std::uint64_t empty[max_stages];
  /// Completes once the previous kernel has. Unlike the PDL wait, it can be polled.
  std::uint64_t start;
};

/// Counts through the stages.
struct Slot {
  int index = 0;
  int phase = 0;

  __device__ __forceinline__ void advance(const Params& params) {
    if (++index == params.shared.stages) *this = {0, phase ^ 1};
  }
};

using prologue::sync_consumers;

struct Share {
  __device__ __forceinline__ explicit Share(const Params& params)
      : split(blockIdx.x & ((1 << params.splits_log) - 1)),
        first_tile(blockIdx.x >> params.splits_log),
        first_chunk((split * params.tile_steps) << params.step_chunks_log),
        ring(shared_address(sm90::dynamic_shared_memory()) + params.shared.ring_offset) {}

  int split;
  /// The next ones are `clusters` apart, so that the grid reads one moving window of memory.
  int first_tile;
  int first_chunk;
  /// The first stage's address.
  unsigned ring;
};

}  // namespace gemmet::detail::cuda::kernels::streamed
