#pragma once

// The threads that share a row: part of a warp, some warps, or a thread-block cluster.

#include "backends/cuda/common/launch.cuh"
#include "core/row_gradient_math.hpp"

namespace gemmet::detail::cuda::kernels {

// `Sums` is a struct of numbers with an `add` of another.

/// A butterfly over each `lanes` of a warp, a power of two.
template <class Sums>
__device__ __forceinline__ Sums sum_lanes(Sums own, int lanes) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= lanes) continue;
    int words[sizeof own / 4];
    memcpy(words, &own, sizeof own);
#pragma unroll
    for (int& word : words) word = __shfl_xor_sync(~0U, word, distance);
    Sums other;
    memcpy(&other, words, sizeof other);
    own.add(other);
  }
  return own;
}

/// The maximum goes first, so that each lane rescales its sums once.
template <class Real, bool IsApproximate, class Wide>
__device__ __forceinline__ auto sum_lanes(LogitSums<Real, IsApproximate, Wide> own, int lanes) {
  Real maximum = own.maximum;
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance < lanes) maximum = larger(maximum, __shfl_xor_sync(~0U, maximum, distance));
  }
  own.raise_to(maximum);
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= lanes) continue;
    own.exponentials += __shfl_xor_sync(~0U, own.exponentials, distance);
    own.weights += __shfl_xor_sync(~0U, own.weights, distance);
    own.gaps += __shfl_xor_sync(~0U, own.gaps, distance);
  }
  return own;
}

/// With `HasOwnBarrier`, the groups of a block do not wait for one another. Such a kernel holds all
/// 16 named barriers, so few of its blocks fit an SM.
template <bool HasOwnBarrier>
struct RowGroup {
  /// `row_threads` is a power of two up to a warp, or else whole warps. With several
  /// `blocks_per_row` it is the whole block.
  __device__ __forceinline__ RowGroup(int row_threads, int blocks_per_row)
      : threads(row_threads),
        blocks(blocks_per_row),
        index(threadIdx.x / row_threads),
        thread(threadIdx.x - (index * row_threads)),
        cluster(blocks == 1 ? blockIdx.x : blockIdx.x / blocks),
        block(blockIdx.x - (cluster * blocks)) {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) __cluster_barrier_arrive_relaxed();
#endif
  }

  /// Once, before any `all_reduce`: a block's shared memory may be written only after it starts.
  __device__ __forceinline__ void wait_for_cluster() const {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) __cluster_barrier_wait();
#endif
  }

  /// Of the group's threads in this block.
  __device__ __forceinline__ void sync() const {
    if (threads <= 32) {
      __syncwarp();
    } else if constexpr (HasOwnBarrier) {
      asm volatile("bar.sync %0, %1;" ::"r"(index + 1), "r"(threads) : "memory");
    } else {
      __syncthreads();
    }
  }

  /// All get the same bits. `slots` is shared memory for each warp of the cluster, which the next
  /// reduction must not use. What a thread has read before is ordered before what any writes after.
  template <class Sums>
  __device__ __forceinline__ Sums all_reduce(Sums own, const Sums& none, Sums* slots) const {
    own = sum_lanes(own, threads);
    if (threads <= 32) {
      __syncwarp();
      return own;
    }
    const int lane = threadIdx.x % 32;
    const int warps = threads / 32;
    Sums* const slot = slots + (block * warps) + (threadIdx.x / 32);
    if (blocks == 1) {
      if (lane == 0) *slot = own;
      sync();
    } else {
#if __CUDA_ARCH__ >= 900
      if (lane < blocks) *static_cast<Sums*>(__cluster_map_shared_rank(slot, lane)) = own;
      __cluster_barrier_arrive();
      __cluster_barrier_wait();
#endif
    }
    const int count = blocks * warps;
    const int lanes = min(32, 1 << (32 - __clz(count - 1)));
    const Sums* const of_row = slots + (index * warps);
    int at = lane & (lanes - 1);
    own = at < count ? of_row[at] : none;
#pragma unroll 1
    for (at += 32; at < count; at += 32) own.add(of_row[at]);
    return sum_lanes(own, lanes);
  }

  int threads;
  int blocks;
  /// The group's in its block, and the thread's in the group's part of that.
  int index;
  int thread;
  /// The cluster's in the grid, and the block's in the cluster.
  int cluster;
  int block;
};

}  // namespace gemmet::detail::cuda::kernels
