#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// One addition. The compiler would multiply anew for each load of an unrolled loop.
__device__ __forceinline__ void step_by(const char*& pointer, std::int64_t bytes) {
  asm volatile("add.s64 %0, %0, %1;" : "+l"(pointer) : "l"(bytes));
}

}  // namespace gemmet::detail::cuda::kernels
