#pragma once

// The grouped kernel's predicated stores and mbarrier.

#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// Stores the word's low bits, under a predicate rather than a branch.
template <class T>
__device__ __forceinline__ void store_if(bool exists, T* global, std::uint32_t word) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.u%3 [%1], %0; }" ::"r"(word),
               "l"(global), "r"(static_cast<int>(exists)), "n"(8 * sizeof(T))
               : "memory");
}

template <int Count>
__device__ __forceinline__ void store_if(bool exists, void* global,
                                         const std::uint32_t (&words)[Count]) {
  if constexpr (Count == 4) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st.global.v4.b32 [%0], {%2, %3, %4, %5}; }" ::"l"(
            global),
        "r"(static_cast<int>(exists)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st.global.v2.b32 [%0], {%2, %3}; }" ::"l"(global),
        "r"(static_cast<int>(exists)), "r"(words[0]), "r"(words[1])
        : "memory");
  }
}

/// An mbarrier, in the forms that Ampere has too. A phase completes once all its arrivals have
/// come.
struct Barrier {
  __device__ __forceinline__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address)
                 : "memory");
  }

  /// Arrives once this thread's cp.asyncs so far have landed, and does not wait for them.
  __device__ __forceinline__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Until the phase of this parity has completed. The first phase's is 0.
  __device__ __forceinline__ void wait(int parity) const {
#if __CUDA_ARCH__ >= 900
#define GEMMET_WAIT "try_wait"
#else
#define GEMMET_WAIT "test_wait"
#endif
    asm volatile("{ .reg .pred p;\nagain: mbarrier." GEMMET_WAIT
                 ".parity.shared.b64 p, [%0], %1;\n@!p bra again; }" ::"r"(address),
                 "r"(parity)
                 : "memory");
#undef GEMMET_WAIT
    __syncwarp();
  }

  unsigned address;
};

}  // namespace gemmet::detail::cuda::kernels::grouped
