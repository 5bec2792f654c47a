#pragma once

// Stores 16-bit results from wgmma's accumulator layout: stmatrix writes them to shared memory, and
// TMA takes them from there while the warp goes on. An addend comes the opposite way, through the
// slot that its sum will leave by.

#include "backends/cuda/sm90/stmatrix.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// One warp's circular buffer of `Slots` swizzled boxes, each of its 16 rows by 64 columns.
template <int Slots>
class StoreRing {
 public:
  static constexpr int slots = Slots;
  static constexpr int box_bytes = 16 * 128;
  static constexpr int bytes = Slots * box_bytes;

  /// `memory` is aligned to 1024 bytes. Addends need an mbarrier a slot, which takes one arrival.
  __device__ __forceinline__ StoreRing(SharedAddress memory, SharedAddress barriers = 0)
      : memory_(memory),
        barriers_(barriers),
        own_first_(opaque(memory + (threadIdx.x % 16 * 128) +
                          (16 * ((threadIdx.x / 16 % 2) ^ (threadIdx.x % 8))))) {}
  /// Shared memory must outlive the reads.
  __device__ __forceinline__ ~StoreRing() { wait_for_reads<0>(); }

  /// Starts to load the addend of the store that is `ahead` of the next, by less than `Slots`.
  /// Either every store has an addend, or none has.
  __device__ __forceinline__ void fetch(int ahead, TmaBox box) const {
    wait_for_reads<0>();
    if (elect_one()) {
      landed(stored_ + ahead).arrive_expect_tx(box_bytes);
      box.load(slot(stored_ + ahead), landed(stored_ + ahead));
    }
  }

  /// `use(i, words)` for the next store's addend, as its `pairs` from i on.
  template <class Use>
  __device__ __forceinline__ void for_each_addend(const Use& use) const {
    landed(stored_).wait(stored_ / Slots % 2);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
      std::uint32_t words[4];
      ldmatrix(words, own_row(i));
      use(i, words);
    }
  }

  /// `pairs` are 32 consecutive accumulators, packed.
  __device__ __forceinline__ void store(const std::uint32_t (&pairs)[16], TmaBox box) {
    wait_for_reads<Slots - 1>();
#pragma unroll
    for (int i = 0; i < 16; i += 4) stmatrix<4>(own_row(i), pairs + i);
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) box.store(slot(stored_));
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    ++stored_;
  }

 private:
  /// Each lane has bulk groups of its own. All commit and wait, whichever was elected to store.
  template <int Pending>
  __device__ __forceinline__ static void wait_for_reads() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
    __syncwarp();
  }

  __device__ __forceinline__ SharedAddress slot(unsigned number) const {
    return memory_ + (number % Slots * box_bytes);
  }
  __device__ __forceinline__ Mbarrier landed(unsigned number) const {
    return {barriers_ + (number % Slots * 8)};
  }
  /// What this lane names in the next slot, to move four pairs.
  __device__ __forceinline__ SharedAddress own_row(int first_pair) const {
    return (own_first_ ^ (8 * first_pair)) + (stored_ % Slots * box_bytes);
  }

  SharedAddress memory_;
  SharedAddress barriers_;
  SharedAddress own_first_;
  unsigned stored_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::sm90
