#pragma once

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// Lane 8 i + r gives the address of matrix i's row r, and lane 4 c + p gets column c of its rows
/// 2 p and 2 p + 1.
template <int Count>
__device__ __forceinline__ void ldmatrix_transposed(std::uint32_t (&words)[Count], unsigned row) {
  if constexpr (Count == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(row)
                 : "memory");
  }
}

}  // namespace gemmet::detail::cuda::kernels
