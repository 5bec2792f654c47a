#pragma once

// The tensor cores' instruction for one warp: 16 by 16 times 16 by 8, with f32 sums.

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace gemmet::detail::cuda::kernels {

template <class T>
__device__ __forceinline__ void multiply_add(float (&sums)[4], const std::uint32_t (&a)[4],
                                             uint2 b) {
#if __CUDA_ARCH__ >= 800
#define GEMMET_MMA(type)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<T, __half>) {
    GEMMET_MMA("f16");
  } else {
    GEMMET_MMA("bf16");
  }
#undef GEMMET_MMA
#endif
}

}  // namespace gemmet::detail::cuda::kernels
