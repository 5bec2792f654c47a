#pragma once

// The instructions that only these kernels use.

#include "backends/cuda/attention/ptx.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

inline constexpr unsigned all_lanes = 0xffffffffU;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % 32); }

__device__ __forceinline__ const char* shuffled(const char* pointer, int lane) {
  return reinterpret_cast<const char*>(
      __shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(pointer), lane));
}

__device__ __forceinline__ void store_global(const void* global, uint4 words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w)
               : "memory");
}

/// A word, or 0. It leaves no line in the L1 cache, which would be stale if the previous kernel
/// were still to write it. Nothing waits for the load until the word is used.
__device__ __forceinline__ std::uint32_t load_from_l2(const void* global, bool exists) {
  std::uint32_t word = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.relaxed.gpu.global.u32 %0, [%1]; }"
               : "+r"(word)
               : "l"(global), "r"(static_cast<int>(exists))
               : "memory");
  return word;
}

/// nan_if_infinite(dot * factor + entry), but minus infinity if the entry is. The compiler's own
/// code would branch.
__device__ __forceinline__ float masked_fma(float entry, float dot, float factor) {
  asm("{ .reg .pred p; setp.neu.f32 p, %1, 0fff800000; fma.rn.f32 %0, %0, %2, %1;"
      "fma.rn.f32 %0, %0, 0f00000000, %0; selp.f32 %0, %0, %1, p; }"
      : "+f"(dot)
      : "f"(entry), "f"(factor));
  return dot;
}

__device__ __forceinline__ float max_or_nan(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
