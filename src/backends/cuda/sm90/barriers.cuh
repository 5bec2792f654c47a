#pragma once

// mbarriers and named barriers.

#include "backends/cuda/sm90/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// A handle to an mbarrier: 8 bytes of shared memory. A phase completes once all its arrivals and
/// all its expected transaction bytes have come, and the next then begins.
struct Mbarrier {
  SharedAddress address;

  __device__ __forceinline__ static Mbarrier at(const std::uint64_t& storage) {
    return {shared_address(&storage)};
  }

  /// Other threads may use it after a block barrier, and other blocks after a cluster barrier.
  __device__ __forceinline__ void init(int arrivals) const {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
            address),
        "r"(arrivals)
        : "memory");
  }

  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// Arrives, and has the phase also wait for `bytes` from TMA loads or asynchronous stores.
  __device__ __forceinline__ void arrive_expect_tx(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Arrives `Count` times at this barrier's counterpart in a block of the cluster.
  template <int Count>
  __device__ __forceinline__ void arrive_remote(int rank) const {
    asm volatile(
        "mbarrier.arrive.shared::cluster.b64 _, [%0], %1;" ::"r"(map_to_rank(address, rank)),
        "n"(Count)
        : "memory");
  }

  /// Until the phase of this parity has completed. The first phase's parity is 0, and a new
  /// barrier does not block on 1.
  __device__ __forceinline__ void wait(int parity) const {
    asm volatile(
        "{.reg .pred is_complete;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 is_complete, [%0], %1;\n"
        "@!is_complete bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// A hardware barrier for `Threads` of a block's threads, in whole warps.
template <int Threads>
struct NamedBarrier {
  /// 1 to 15, as __syncthreads uses 0.
  int id;

  __device__ __forceinline__ void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(Threads) : "memory");
  }
  /// Counts towards the threads, and does not wait.
  __device__ __forceinline__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(Threads) : "memory");
  }
};

}  // namespace gemmet::detail::cuda::kernels::sm90
