#pragma once

// Warp specialisation: giving each warp its role, and each warpgroup its registers.

#include "backends/cuda/common/ptx.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

/// A warpgroup is four consecutive warps, the first of which has an index that 4 divides.
inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_threads = 32 * warpgroup_warps;

/// True in one lane of the warp. The compiler knows that, so it issues the TMA instructions that
/// this guards with no loop over lanes.
__device__ __forceinline__ bool elect_one() {
  int elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// These set the registers of each thread in the warpgroup, all of which call them. An increase
/// blocks until other warpgroups have given up enough. They need sm_90a.
template <int Count>
__device__ __forceinline__ void decrease_registers_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ __forceinline__ void increase_registers_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace gemmet::detail::cuda::kernels::sm90
