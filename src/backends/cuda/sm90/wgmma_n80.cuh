#pragma once

// wgmma with an n of 80, for K-major operands of 16 bits in shared memory.

#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

#define GEMMET_OPERANDS_40 GEMMET_OPERANDS_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define GEMMET_WGMMA_80(types)                                                                   \
  GEMMET_WGMMA_N(SS, types, ", 1, 1, 0, 0", 80, 40, 41, 42, 43, 44, 45, GEMMET_BIND_32("+f", 0), \
                 GEMMET_BIND_4("+f", 32), GEMMET_BIND_4("+f", 36))

template <class A, class B>
__device__ __forceinline__ void wgmma_ss(float (&d)[40], std::uint64_t a, std::uint64_t b,
                                         bool accumulate) {
  static_assert(std::is_same_v<A, B> && A::is_k_major && is_16_bit<A::dtype>);
  if constexpr (A::dtype == DType::f16) {
    GEMMET_WGMMA_80("k16.f32.f16.f16");
  } else {
    GEMMET_WGMMA_80("k16.f32.bf16.bf16");
  }
}

}  // namespace gemmet::detail::cuda::kernels::sm90
