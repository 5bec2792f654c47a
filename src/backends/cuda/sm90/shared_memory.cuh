#pragma once

// sm90/ is a toolkit for Hopper kernels, and knows no operation. This file has what all of it
// shares: addresses in shared memory, and the 128-byte swizzle that TMA writes and wgmma reads.

#include <cstdint>

#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// An address in PTX's shared state space.
using SharedAddress = std::uint32_t;

using kernels::shared_address;

/// The same address in the cluster's block of that rank (distributed shared memory).
__device__ __forceinline__ SharedAddress map_to_rank(SharedAddress own, int rank) {
  SharedAddress remote = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(own), "r"(rank));
  return remote;
}

/// Aligned for swizzled tiles.
__device__ __forceinline__ unsigned char* dynamic_shared_memory() {
  extern __shared__ __align__(1024) unsigned char all[];
  return all;
}

/// One of the eight 16-byte vectors in a row of a swizzled tile. The tile has rows of 128 bytes,
/// and is aligned to 1024.
__device__ __forceinline__ uint4* swizzled_vector(void* tile, int row, int vector) {
  return static_cast<uint4*>(tile) + (8 * row) + (vector ^ (row & 7));
}

/// Makes the writes to shared memory that this thread has observed visible to the async proxy,
/// through which TMA and wgmma read.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace gemmet::detail::cuda::kernels::sm90
