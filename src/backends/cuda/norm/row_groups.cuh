#pragma once

// Reductions over the threads that share a contiguous row: part of a warp, some warps, or a
// thread-block cluster.

#include "backends/cuda/norm/rows.cuh"

namespace gemmet::detail::cuda::kernels {

inline constexpr int block_warps = block_threads / 32;

/// Whether a norm needs only the mean and the mean square of x itself. That is so while the squares
/// stay in range and the mean is within a deviation of 0, as subtracting its square then loses one
/// bit at most.
template <class Real>
__device__ __forceinline__ bool are_plain_moments(Real mean, Real squares, Real epsilon) {
  const Real size = squares + epsilon;
  return size > 0x1p-80F && size < 0x1p126F && 2 * mean * mean <= squares;
}

/// A butterfly of warp shuffles. In each pass softmax uses, and so shuffles, only one member.
template <bool IsMaxPass, class Row, class Real>
__device__ __forceinline__ RowPartial<Real> reduce_warp(RowPartial<Real> own, int lanes) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= lanes) continue;
    RowPartial<Real> other = empty_partial<IsMaxPass, Real>();
    if (Row::is_norm || !IsMaxPass) other.first = __shfl_xor_sync(~0U, own.first, distance);
    if (Row::is_norm || IsMaxPass) other.second = __shfl_xor_sync(~0U, own.second, distance);
    own = combined<IsMaxPass>(own, other);
  }
  return own;
}

/// An all-reduce over the row's threads, which all get the same bits.
template <bool IsMaxPass, class Row, class Real, class Params>
__device__ __forceinline__ RowPartial<Real> reduce_group(const Params& params, RowPartial<Real> own,
                                                         [[maybe_unused]] int block_in_row) {
  __shared__ RowPartial<Real> of_warps[most_blocks_per_row * block_warps];
  const int lanes = 1 << params.row_threads_log;
  own = reduce_warp<IsMaxPass, Row>(own, lanes);
  if (lanes <= 32) return own;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  RowPartial<Real> all = empty_partial<IsMaxPass, Real>();
#if __CUDA_ARCH__ >= 900
  if (params.blocks_per_row > 1) {
    // Each warp writes its partial to every block, by distributed shared memory. That is allowed
    // only once they have all started: this wait pairs with the arrive at the kernel's entry.
    if (IsMaxPass) __cluster_barrier_wait();
    if (lane < params.blocks_per_row) {
      *static_cast<RowPartial<Real>*>(
          __cluster_map_shared_rank(&of_warps[(block_in_row * block_warps) + warp], lane)) = own;
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    for (int other = lane; other < params.blocks_per_row * block_warps; other += 32) {
      all = combined<IsMaxPass>(all, of_warps[other]);
    }
    return reduce_warp<IsMaxPass, Row>(all, 32);
  }
#endif
  if (lane == 0) of_warps[warp] = own;
  __syncthreads();
  const int warps = lanes / 32;
  const RowPartial<Real>* const of_row = of_warps + (warp & -warps);
#pragma unroll
  for (int other = 0; other < block_warps; ++other) {
    if (other < warps) all = combined<IsMaxPass>(all, of_row[other]);
  }
  return all;
}

}  // namespace gemmet::detail::cuda::kernels
