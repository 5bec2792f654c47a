#pragma once

// The tensor cores' instruction for four warps: 64 rows by 32 bytes of depth by some columns, both
// sides from shared memory. Sum 4 j + 2 h + e of lane 4 quad + part of warp w lies in row
// 16 w + 8 h + quad and column 8 j + 2 part + e.

#include <gemmet/dtype.hpp>

#include "backends/cuda/kernels/hopper/instructions.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// One side of the instruction: lines of 128 swizzled bytes. Lines that do not run along the depth
/// come in squares of 64 by 64 elements.
template <DType Type, bool IsAlongDepth>
struct Side {
  static constexpr DType dtype = Type;
  static constexpr bool is_along_depth = IsAlongDepth;

  /// Of one of the four instructions that a tile lasts for.
  __device__ __forceinline__ static std::uint64_t descriptor(Shared tile, int quarter) {
    constexpr std::uint32_t swizzle_128 = 1U << 30U;
    constexpr std::uint32_t between_8_lines = 1024 / 16;
    constexpr std::uint32_t between_squares = IsAlongDepth ? 1 : 8192 / 16;
    constexpr int quarter_bytes = IsAlongDepth ? 32 : 2048;
    const std::uint32_t low =
        ((tile & 0x3ffffU) / 16) + (quarter * quarter_bytes / 16) + (between_squares << 16U);
    return (std::uint64_t{swizzle_128 | between_8_lines} << 32U) | low;
  }
};

#define GEMMET_NAMES_1                                                        \
  "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define GEMMET_NAMES_2                                                                 \
  GEMMET_NAMES_1                                                                       \
  ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
  "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define GEMMET_NAMES_3                                                                 \
  GEMMET_NAMES_2                                                                       \
  ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, " \
  "%83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define GEMMET_NAMES_4                                                                          \
  GEMMET_NAMES_3                                                                                \
  ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, " \
  "%114, "                                                                                      \
  "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"

#define GEMMET_4_SUMS(as, i) as(sums[i]), as(sums[(i) + 1]), as(sums[(i) + 2]), as(sums[(i) + 3])
#define GEMMET_16_SUMS(as, i)                                                   \
  GEMMET_4_SUMS(as, i), GEMMET_4_SUMS(as, (i) + 4), GEMMET_4_SUMS(as, (i) + 8), \
      GEMMET_4_SUMS(as, (i) + 12)
#define GEMMET_32_SUMS(as, i) GEMMET_16_SUMS(as, i), GEMMET_16_SUMS(as, (i) + 16)
#define GEMMET_64_SUMS(as, i) GEMMET_32_SUMS(as, i), GEMMET_32_SUMS(as, (i) + 32)

#define GEMMET_WGMMA_OF(columns, types, options, names, ...)                                      \
  asm volatile(                                                                                   \
      "{.reg .pred adds; setp.ne.b32 adds, %2, 0;\n"                                              \
      "wgmma.mma_async.sync.aligned.m64n" columns types " {" names "}, %0, %1, adds" options ";}" \
      : "+l"(left), "+l"(right), "+r"(adds), __VA_ARGS__)

#define GEMMET_WGMMA(types, options, as)                                           \
  if constexpr (Count == 32) {                                                     \
    GEMMET_WGMMA_OF("64", types, options, GEMMET_NAMES_1, GEMMET_32_SUMS(as, 0));  \
  } else if constexpr (Count == 64) {                                              \
    GEMMET_WGMMA_OF("128", types, options, GEMMET_NAMES_2, GEMMET_64_SUMS(as, 0)); \
  } else if constexpr (Count == 96) {                                              \
    GEMMET_WGMMA_OF("192", types, options, GEMMET_NAMES_3, GEMMET_64_SUMS(as, 0),  \
                    GEMMET_32_SUMS(as, 64));                                       \
  } else {                                                                         \
    GEMMET_WGMMA_OF("256", types, options, GEMMET_NAMES_4, GEMMET_64_SUMS(as, 0),  \
                    GEMMET_64_SUMS(as, 64));                                       \
  }

#define GEMMET_WGMMA_16(types)                                   \
  if constexpr (Left::is_along_depth && Right::is_along_depth) { \
    GEMMET_WGMMA(types, ", 1, 1, 0, 0", "+f")                    \
  } else if constexpr (Left::is_along_depth) {                   \
    GEMMET_WGMMA(types, ", 1, 1, 0, 1", "+f")                    \
  } else if constexpr (Right::is_along_depth) {                  \
    GEMMET_WGMMA(types, ", 1, 1, 1, 0", "+f")                    \
  } else {                                                       \
    GEMMET_WGMMA(types, ", 1, 1, 1, 1", "+f")                    \
  }

template <class Left, class Right, class Sum, int Count>
__device__ __forceinline__ void wgmma(Sum (&sums)[Count], std::uint64_t left, std::uint64_t right,
                                      int adds) {
  if constexpr (Left::dtype == DType::f16) {
    GEMMET_WGMMA_16("k16.f32.f16.f16")
  } else if constexpr (Left::dtype == DType::bf16) {
    GEMMET_WGMMA_16("k16.f32.bf16.bf16")
  } else if constexpr (Left::dtype == DType::i8) {
    GEMMET_WGMMA("k32.s32.s8.s8", "", "+r")
  } else if constexpr (Left::dtype == DType::f8_e4m3 && Right::dtype == DType::f8_e4m3) {
    GEMMET_WGMMA("k32.f32.e4m3.e4m3", ", 1, 1", "+f")
  } else if constexpr (Left::dtype == DType::f8_e4m3) {
    GEMMET_WGMMA("k32.f32.e4m3.e5m2", ", 1, 1", "+f")
  } else if constexpr (Right::dtype == DType::f8_e4m3) {
    GEMMET_WGMMA("k32.f32.e5m2.e4m3", ", 1, 1", "+f")
  } else {
    GEMMET_WGMMA("k32.f32.e5m2.e5m2", ", 1, 1", "+f")
  }
}

/// Starts the product of two tiles, which replaces `sums` unless `adds`.
template <class Left, class Right, class Sum, int Count>
__device__ __forceinline__ void start_product(Sum (&sums)[Count], Shared left, Shared right,
                                              bool adds) {
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    wgmma<Left, Right>(sums, Left::descriptor(left, quarter), Right::descriptor(right, quarter),
                       adds || quarter > 0);
  }
}

/// Round each batch of products.
__device__ __forceinline__ void open_batch() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void close_batch() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Running>
__device__ __forceinline__ void wait_for_batches() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Running) : "memory");
}

/// Keeps the compiler from moving a use of the sums across a wait.
template <int Count>
__device__ __forceinline__ void pin(float (&sums)[Count]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}
template <int Count>
__device__ __forceinline__ void pin(int (&sums)[Count]) {
#pragma unroll
  for (int& sum : sums) asm volatile("" : "+r"(sum)::"memory");
}

}  // namespace gemmet::detail::cuda::kernels::hopper
