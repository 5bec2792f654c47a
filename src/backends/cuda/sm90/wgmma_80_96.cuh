#pragma once

// wgmma with an n of 80 or 96, in the 16-bit forms that attention uses.

#include <type_traits>

#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

#define GEMMET_OPERANDS_40 GEMMET_OPERANDS_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define GEMMET_OPERANDS_48 GEMMET_OPERANDS_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define GEMMET_WGMMA_80(form, types, options)                                               \
  GEMMET_WGMMA_N(form, types, options, 80, 40, 41, 42, 43, 44, 45, GEMMET_BIND_32("+f", 0), \
                 GEMMET_BIND_4("+f", 32), GEMMET_BIND_4("+f", 36))
#define GEMMET_WGMMA_96(form, types, options)                                               \
  GEMMET_WGMMA_N(form, types, options, 96, 48, 49, 50, 51, 52, 53, GEMMET_BIND_32("+f", 0), \
                 GEMMET_BIND_16("+f", 32))
#define GEMMET_WGMMA_OF(n, form, dtype, transposes)                     \
  if constexpr (dtype == DType::f16) {                                  \
    GEMMET_WGMMA_##n(form, "k16.f32.f16.f16", ", 1, 1, " transposes);   \
  } else {                                                              \
    static_assert(dtype == DType::bf16);                                \
    GEMMET_WGMMA_##n(form, "k16.f32.bf16.bf16", ", 1, 1, " transposes); \
  }

template <class A, class B>
__device__ __forceinline__ void wgmma_ss(float (&d)[40], std::uint64_t a, std::uint64_t b,
                                         bool accumulate) {
  static_assert(std::is_same_v<A, B> && A::is_k_major);
  GEMMET_WGMMA_OF(80, SS, A::dtype, "0, 0")
}

template <class A, class B>
__device__ __forceinline__ void wgmma_ss(float (&d)[48], std::uint64_t a, std::uint64_t b,
                                         bool accumulate) {
  static_assert(std::is_same_v<A, B> && A::is_k_major);
  GEMMET_WGMMA_OF(96, SS, A::dtype, "0, 0")
}

template <DType AType, class B>
__device__ __forceinline__ void wgmma_rs(float (&d)[48], const std::uint32_t (&a)[4],
                                         std::uint64_t b, bool accumulate) {
  static_assert(AType == B::dtype && !B::is_k_major);
  GEMMET_WGMMA_OF(96, RS, AType, "1")
}

}  // namespace gemmet::detail::cuda::kernels::sm90
