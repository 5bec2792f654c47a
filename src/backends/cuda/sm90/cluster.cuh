#pragma once

// Thread block clusters. Blocks exchange data by st.async and mbarriers, since a cluster-scope
// fence would wait for all of a block's global accesses. This needs only sm_90, not sm_90a.

#include "backends/cuda/sm90/barriers.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// The two halves of a barrier for all the cluster's threads that have not exited. The arrival is
/// relaxed: it publishes Mbarrier::init, but no other write.
__device__ __forceinline__ void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// Both halves, for a block that has no global access in flight. It publishes every write.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// Both halves, and it publishes writes to shared memory alone. That spares a round trip to L2.
__device__ __forceinline__ void cluster_sync_shared() {
#if (100 * __CUDACC_VER_MAJOR__) + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive();
  cluster_wait();
#else
  cluster_sync();
#endif
}

/// Loads from the shared memory of block `rank`, by the address in this block.
__device__ __forceinline__ float4 load_remote(int rank, SharedAddress from) {
  float4 values;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
               : "r"(map_to_rank(from, rank))
               : "memory");
  return values;
}

/// Stores to the shared memory of block `rank`, and counts the bytes at that block's `barrier`.
/// Both are given by their addresses in this block.
__device__ __forceinline__ void store_remote(int rank, SharedAddress to, float value,
                                             Mbarrier barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                   map_to_rank(to, rank)),
               "f"(value), "r"(map_to_rank(barrier.address, rank))
               : "memory");
}
__device__ __forceinline__ void store_remote(int rank, SharedAddress to, uint4 words,
                                             Mbarrier barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(map_to_rank(to, rank)),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w),
      "r"(map_to_rank(barrier.address, rank))
      : "memory");
}

}  // namespace gemmet::detail::cuda::kernels::sm90
