#pragma once

// Stores 16-bit results from wgmma's accumulator layout: stmatrix writes them to shared memory, and
// TMA takes them from there while the warp goes on.

#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// One warp's circular buffer of `Slots` swizzled boxes, each of 8 rows by 64 columns.
template <int Slots>
class StoreRing {
 public:
  static constexpr int box_bytes = 8 * 128;
  static constexpr int bytes = Slots * box_bytes;

  /// `memory` is aligned to a box.
  __device__ __forceinline__ explicit StoreRing(SharedAddress memory) : memory_(memory) {}
  /// Shared memory must outlive the reads.
  __device__ __forceinline__ ~StoreRing() {
    if (is_issuer()) tma_wait_for_store_reads();
  }

  /// `pairs[j]` is this lane's two columns from 8 j + 2 (lane % 4) on, in row lane / 4.
  __device__ __forceinline__ void store(const std::uint32_t (&pairs)[8], TmaBox box) {
    const SharedAddress slot = memory_ + (next_ * box_bytes);
    next_ = next_ + 1 == Slots ? 0 : next_ + 1;
    if (is_issuer()) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Slots - 1) : "memory");
    __syncwarp();
    const unsigned row = threadIdx.x % 8;
#pragma unroll
    for (int j = 0; j < 8; j += 4) {
      const unsigned vector = j + (threadIdx.x % 32 / 8);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       slot + (128 * row) + (16 * (vector ^ row))),
                   "r"(pairs[j]), "r"(pairs[j + 1]), "r"(pairs[j + 2]), "r"(pairs[j + 3])
                   : "memory");
    }
    fence_async_proxy();
    __syncwarp();
    if (is_issuer()) {
      box.store(slot);
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
  }

 private:
  /// Always the same lane, as each has bulk groups of its own.
  __device__ __forceinline__ static bool is_issuer() { return threadIdx.x % 32 == 0; }

  SharedAddress memory_;
  int next_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::sm90
