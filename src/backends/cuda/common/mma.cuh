#pragma once

// The warp-level tensor-core instruction mma.sync, for f16, bf16 and TF32.

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace gemmet::detail::cuda::kernels {

/// d += a b, on each thread's fragments of a 16x16 a, a 16x8 b and 16x8 f32 accumulators.
template <class T>
__device__ __forceinline__ void mma_m16n8k16(float (&d)[4], const std::uint32_t (&a)[4], uint2 b) {
#if __CUDA_ARCH__ >= 800
#define GEMMET_MMA(type)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<T, __half>) {
    GEMMET_MMA("f16");
  } else {
    GEMMET_MMA("bf16");
  }
#undef GEMMET_MMA
#endif
}

/// The same for a 16x8 a and an 8x8 b of TF32. `d` has four accumulators.
__device__ __forceinline__ void mma_m16n8k8_tf32(float* d, const std::uint32_t (&a)[4], uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));
#endif
}

/// d += a b, for 16 rows, 8 columns and two vectors of k. A row of an ldmatrix is a vector of
/// 16-bit elements and of TF32 alike, so one main loop serves both.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const std::uint32_t (&a)[4],
                                    const std::uint32_t (&b)[2]) {
  if constexpr (sizeof(T) == 2) {
    mma_m16n8k16<T>(d, a, {b[0], b[1]});
  } else {
    mma_m16n8k8_tf32(d, a, {b[0], b[1]});
  }
}

/// The same for one vector of k.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const std::uint32_t (&a)[2],
                                    const std::uint32_t (&b)[1]) {
#if __CUDA_ARCH__ >= 800
#define GEMMET_MMA(shape, type)                                  \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type    \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(b[0]))
  if constexpr (sizeof(T) == 4) {
    GEMMET_MMA("m16n8k4", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    GEMMET_MMA("m16n8k8", "f16");
  } else {
    GEMMET_MMA("m16n8k8", "bf16");
  }
#undef GEMMET_MMA
#endif
}

}  // namespace gemmet::detail::cuda::kernels
