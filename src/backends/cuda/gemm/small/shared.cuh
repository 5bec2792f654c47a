#pragma once

// Shared memory by 32-bit byte addresses.

#include <cstdint>

namespace gemmet::detail::cuda::kernels::small {

__device__ __forceinline__ int shared_base() {
  extern __shared__ uint4 dynamic_shared[];
  return static_cast<int>(__cvta_generic_to_shared(dynamic_shared));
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

/// The warp's index in its block, in a form that the compiler knows to be uniform. Loops that
/// depend only on such values keep their offsets in uniform registers.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
}

}  // namespace gemmet::detail::cuda::kernels::small
