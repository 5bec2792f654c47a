#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels::experts {

/// The bytes of a 16-byte vector that exist, when `left` 16-bit elements remain of its row.
__device__ __forceinline__ int vector_bytes_left(std::int64_t left) {
  return 2 * static_cast<int>(max(min(left, std::int64_t{8}), std::int64_t{0}));
}

/// cp.async of a vector, of which it reads only the first `bytes` and zero-fills the rest.
__device__ __forceinline__ void cp_async_part(unsigned shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(bytes)
               : "memory");
}

}  // namespace gemmet::detail::cuda::kernels::experts
