#pragma once

// Shared memory by 32-bit byte addresses.

#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::small {

__device__ __forceinline__ int shared_base() {
  return static_cast<int>(shared_address(dynamic_shared()));
}

template <class T>
__device__ __forceinline__ T& shared_at(int address) {
  return *static_cast<T*>(__cvta_shared_to_generic(static_cast<unsigned>(address)));
}

/// Hides how a value was made. The compiler would else make it again from its terms at each use,
/// in three instructions or more for each access to shared memory.
__device__ __forceinline__ int pinned(int value) {
  asm("" : "+r"(value));
  return value;
}

}  // namespace gemmet::detail::cuda::kernels::small
