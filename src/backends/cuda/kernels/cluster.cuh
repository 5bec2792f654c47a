#pragma once

// How the blocks of a cluster signal to each other without a fence, which would wait for all of a
// block's global accesses. Shared memory is named by 32-bit addresses. From sm_90 on.

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

using Shared = std::uint32_t;

__device__ __forceinline__ Shared shared_address(const void* pointer) {
  return static_cast<Shared>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ Shared in_block(Shared own, int block) {
  Shared theirs = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(own), "r"(block));
  return theirs;
}

/// A barrier in shared memory, whose phase ends when its arrivals and expected bytes have come.
struct Barrier {
  Shared address;

  __device__ __forceinline__ void initialise(int arrivals) const {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(
            address),
        "r"(arrivals)
        : "memory");
  }

  __device__ __forceinline__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// At the same barrier of any block in the cluster, for `Count` threads.
  template <int Count>
  __device__ __forceinline__ void arrive_in(int block) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0], %1;" ::"r"(in_block(address, block)),
                 "n"(Count)
                 : "memory");
  }

  __device__ __forceinline__ void wait_for_phase(int parity) const {
    asm volatile(
        "{.reg .pred has_ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 has_ended, [%0], %1;\n"
        "@!has_ended bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// The two halves of a meeting of all threads that have not ended. It orders only barriers' starts.
__device__ __forceinline__ void arrive_in_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ __forceinline__ void wait_for_cluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// Writes to a block's shared memory, and counts the bytes at its barrier.
__device__ __forceinline__ void send(int block, Shared to, float value, Barrier done) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                   in_block(to, block)),
               "f"(value), "r"(in_block(done.address, block))
               : "memory");
}
__device__ __forceinline__ void send(int block, Shared to, uint4 words, Barrier done) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(in_block(to, block)),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(in_block(done.address, block))
      : "memory");
}

}  // namespace gemmet::detail::cuda::kernels
