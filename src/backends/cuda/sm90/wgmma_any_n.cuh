#pragma once

// wgmma of 16-bit elements with any n that 16 divides, on the first n / 2 of 128 accumulators. So a
// kernel can choose n for each tile, and keep one epilogue.

#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

#define GEMMET_FIRST_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define GEMMET_FIRST_16 GEMMET_FIRST_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define GEMMET_FIRST_24 GEMMET_FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define GEMMET_FIRST_32 GEMMET_FIRST_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define GEMMET_FIRST_40 GEMMET_FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define GEMMET_FIRST_48 GEMMET_FIRST_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define GEMMET_FIRST_56 GEMMET_FIRST_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define GEMMET_FIRST_64 GEMMET_FIRST_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define GEMMET_FIRST_72 GEMMET_FIRST_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define GEMMET_FIRST_80 GEMMET_FIRST_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define GEMMET_FIRST_88 GEMMET_FIRST_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define GEMMET_FIRST_96 GEMMET_FIRST_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define GEMMET_FIRST_104 GEMMET_FIRST_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define GEMMET_FIRST_112 GEMMET_FIRST_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define GEMMET_FIRST_120 GEMMET_FIRST_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define GEMMET_FIRST_128 GEMMET_FIRST_120 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define GEMMET_WGMMA_FIRST(count, type)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n%130k16.f32." type "." type   \
               " {" GEMMET_FIRST_##count "}, %128, %129, 1, 1, 1, %131, %132;" \
               : GEMMET_BIND_64("+f", 0), GEMMET_BIND_64("+f", 64)             \
               : "l"(a), "l"(b), "n"(N), "n"(A::is_k_major ? 0 : 1), "n"(B::is_k_major ? 0 : 1))
#define GEMMET_WGMMA_IF(count)                              \
  if constexpr (N == 2 * count && A::dtype == DType::f16) { \
    GEMMET_WGMMA_FIRST(count, "f16");                       \
  } else if constexpr (N == 2 * count) {                    \
    GEMMET_WGMMA_FIRST(count, "bf16");                      \
  }

/// D += A B, on the descriptors of two SharedOperands.
template <int N, class A, class B>
__device__ __forceinline__ void wgmma_ss_first(float (&d)[128], std::uint64_t a, std::uint64_t b) {
  static_assert(N % 16 == 0 && N > 0 && N <= 256 && is_16_bit<A::dtype> && A::dtype == B::dtype);
  GEMMET_WGMMA_IF(8)
  GEMMET_WGMMA_IF(16)
  GEMMET_WGMMA_IF(24)
  GEMMET_WGMMA_IF(32)
  GEMMET_WGMMA_IF(40)
  GEMMET_WGMMA_IF(48)
  GEMMET_WGMMA_IF(56)
  GEMMET_WGMMA_IF(64)
  GEMMET_WGMMA_IF(72)
  GEMMET_WGMMA_IF(80)
  GEMMET_WGMMA_IF(88)
  GEMMET_WGMMA_IF(96)
  GEMMET_WGMMA_IF(104)
  GEMMET_WGMMA_IF(112)
  GEMMET_WGMMA_IF(120)
  GEMMET_WGMMA_IF(128)
}

}  // namespace gemmet::detail::cuda::kernels::sm90
