#pragma once

#include <cstdint>

#include "backends/cuda/sm90/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// The reverse of ldmatrix, for `Count` words. Lane 8 i + r gives the address of matrix i's row r.
template <int Count, bool IsTransposed = false>
__device__ __forceinline__ void stmatrix(SharedAddress row, const std::uint32_t* words) {
  static_assert(Count == 4 || (Count == 2 && !IsTransposed));
  if constexpr (Count == 2) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row),
                 "r"(words[0]), "r"(words[1])
                 : "memory");
  } else if constexpr (IsTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

}  // namespace gemmet::detail::cuda::kernels::sm90
