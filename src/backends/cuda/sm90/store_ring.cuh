#pragma once

// Stores 16-bit results from wgmma's accumulator layout: stmatrix writes them to shared memory, and
// TMA takes them from there while the warp goes on.

#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// One warp's circular buffer of `Slots` swizzled boxes, each of its 16 rows by 64 columns.
template <int Slots>
class StoreRing {
 public:
  static constexpr int box_bytes = 16 * 128;
  static constexpr int bytes = Slots * box_bytes;

  /// `memory` is aligned to 1024 bytes.
  __device__ __forceinline__ explicit StoreRing(SharedAddress memory) : memory_(memory) {}
  /// Shared memory must outlive the reads.
  __device__ __forceinline__ ~StoreRing() {
    if (is_issuer()) tma_wait_for_store_reads();
  }

  /// `pairs` are 32 consecutive accumulators, packed.
  __device__ __forceinline__ void store(const std::uint32_t (&pairs)[16], TmaBox box) {
    const SharedAddress slot = memory_ + (next_ * box_bytes);
    next_ = (next_ + 1) % Slots;
    if (is_issuer()) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Slots - 1) : "memory");
    __syncwarp();
    const unsigned row = threadIdx.x % 16;
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
      const unsigned vector = (i / 2) + (threadIdx.x / 16 % 2);
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       slot + (128 * row) + (16 * (vector ^ (row % 8)))),
                   "r"(pairs[i]), "r"(pairs[i + 1]), "r"(pairs[i + 2]), "r"(pairs[i + 3])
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
  unsigned next_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::sm90
