#pragma once

#include <cuda_runtime.h>

#include "backends/cuda/common/shared_memory.hpp"

namespace gemmet::detail::cuda::kernels {

/// The block's dynamic shared memory, which is aligned for vectors.
template <class T = char>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ uint4 shared_vectors[];
  return reinterpret_cast<T*>(shared_vectors);
}

/// An address in PTX's shared state space.
__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Opts a kernel in to more than 48 KiB. The limit belongs to the kernel, which plans share, so
/// `bytes` is the most that any needs.
template <class... Parameters>
bool allow_shared_memory(void (*kernel)(Parameters...), int bytes) {
  return card_allows(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
      "cudaFuncSetAttribute");
}

}  // namespace gemmet::detail::cuda::kernels
