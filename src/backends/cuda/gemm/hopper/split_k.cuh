#pragma once

// The split-K reduction of a narrow tile, through distributed shared memory.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/gemm/hopper/config.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// Adds up the cluster's partial accumulators, in the order of their ranks, so the result is
/// repeatable. Each warp's rows go to one block, and it returns whether that is this one. Only the
/// tile's first `columns` count.
template <class Config>
__device__ __forceinline__ bool reduce_split_k(
    typename Config::Accumulator (&acc)[Config::accumulators], int splits, int rank, int columns) {
  using Accumulator = typename Config::Accumulator;
  // A vector is a thread's four accumulators in 8 columns.
  constexpr int max_vectors = Config::accumulators / 4;
  const int vectors = min((columns + 7) / 8, max_vectors);
  const int warp = threadIdx.x / 32;
  const int owner = warp & (splits - 1);
  const Mbarrier received = Mbarrier::at(Config::shared().split_k_barrier);
  const uint4* const partials = reinterpret_cast<const uint4*>(Config::buffers()) +
                                ((warp - owner) * max_vectors * 32) + (threadIdx.x % 32);
  // The partials overwrite the stages, so every block must have left its main loop.
  cluster_arrive();
  if (threadIdx.x == 0) {
    received.arrive_expect_tx(max(warpgroup_warps, splits) * vectors * 32 * sizeof(uint4));
  }
  cluster_wait();
#pragma unroll
  for (int i = 0; i < max_vectors; ++i) {
    uint4 vector;
    memcpy(&vector, &acc[4 * i], sizeof vector);
    if (i < vectors) {
      store_remote(owner, shared_address(partials + (((rank * max_vectors) + i) * 32)), vector,
                   received);
    }
  }
  if (owner != rank) return false;
  received.wait(0);
#pragma unroll
  for (Accumulator& one : acc) one = 0;
#pragma unroll 1
  for (int split = 0; split < splits; ++split) {
#pragma unroll
    for (int i = 0; i < max_vectors; ++i) {
      const auto vector =
          as_chunk<Accumulator>(partials[((split * max_vectors) + min(i, vectors - 1)) * 32]);
#pragma unroll
      for (int j = 0; j < 4; ++j) acc[(4 * i) + j] += vector.values[j];
    }
  }
  return true;
}

}  // namespace gemmet::detail::cuda::kernels::hopper
