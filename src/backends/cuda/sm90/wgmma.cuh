#pragma once

// wgmma, a warpgroup's asynchronous tensor core instruction: D (64 x n) += A (64 x k) B (k x n).
// k is 32 bytes, and n is 32, 64, 128, 192 or 256. B is in shared memory, and A is there too (the
// SS form) or in registers (RS). f32 stands for TF32, whose low 13 bits are ignored. It needs
// sm_90a. All threads of the warpgroup run this sequence:
//
//   wgmma_fence();     // orders earlier accesses to the registers of D and A
//   wgmma_ss(...);     // any number, of either form
//   wgmma_commit();
//   wgmma_wait<0>();   // until here, neither those registers nor the shared memory may change
//   fence_registers(d);
//
// Fragment layouts, for lane l of the warpgroup's warp w, with row = 16 w + l / 4:
//
//   D has n / 2 registers of f32, or of i32 for i8 inputs. d[4 j + 2 h + e] is the element at
//   (row + 8 h, 8 j + 2 (l % 4) + e), for h and e of 0 or 1.
//
//   A has 4 registers. a[2 j + h] holds the 4 bytes from byte 16 j + 4 (l % 4) of row + 8 h: one
//   TF32 element, two 16-bit ones or four 8-bit ones, with the lowest k in the lowest bits.
//
// So d[8 i] to d[8 i + 7], packed in pairs to 16 bits, are the A fragment of D's columns 16 i to
// 16 i + 15, and one product feeds the next with no shuffle.

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/sm90/shared_memory.cuh"
#include "backends/cuda/sm90/wgmma_ptx.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

inline constexpr int wgmma_m = 64;
/// A tile in shared memory holds 128 bytes of k, which is this many instructions.
inline constexpr int wgmma_k_steps = 4;

template <DType Type>
inline constexpr bool is_16_bit = Type == DType::f16 || Type == DType::bf16;

/// Both are f16, bf16, f32 or i8, or each is one of the FP8 formats.
template <DType A, DType B>
inline constexpr bool wgmma_multiplies =
    (A == B && (is_16_bit<A> || A == DType::f32 || A == DType::i8)) ||
    ((A == DType::f8_e4m3 || A == DType::f8_e5m2) && (B == DType::f8_e4m3 || B == DType::f8_e5m2));

/// An operand's format in shared memory, where its rows are 128 swizzled bytes, as TMA writes them.
/// A K-major tile has one such row for each index of m or n. An MN-major tile is a sequence of
/// boxes of 64 x 64 elements, with one row for each index of k.
template <DType Type, bool IsKMajor>
struct SharedOperand {
  static_assert(IsKMajor || is_16_bit<Type>, "wgmma transposes only 16-bit elements");
  static constexpr DType dtype = Type;
  static constexpr bool is_k_major = IsKMajor;

  /// The matrix descriptor of one of a tile's k steps. Its fields count 16 bytes.
  __device__ __forceinline__ static std::uint64_t descriptor(SharedAddress tile, int k_step) {
    constexpr std::uint32_t swizzle_128 = 1U << 30U;
    // From one group of 8 rows to the next.
    constexpr std::uint32_t stride_offset = 1024 / 16;
    // From one box to the next. A K-major tile does not use it.
    constexpr std::uint32_t leading_offset = IsKMajor ? 1 : 8192 / 16;
    constexpr int k_step_bytes = IsKMajor ? 32 : 2048;
    const std::uint32_t low =
        ((tile & 0x3ffffU) / 16) + (k_step * k_step_bytes / 16) + (leading_offset << 16U);
    return (std::uint64_t{swizzle_128 | stride_offset} << 32U) | low;
  }
};

/// One instruction, on the descriptors of two SharedOperands. Without `accumulate`, D = A B.
template <class A, class B, class Accumulator, int Count>
__device__ __forceinline__ void wgmma_ss(Accumulator (&d)[Count], std::uint64_t a, std::uint64_t b,
                                         bool accumulate) {
  static_assert(wgmma_multiplies<A::dtype, B::dtype>);
  if constexpr (A::dtype == DType::f32) {
    GEMMET_WGMMA(SS, "k8.f32.tf32.tf32", ", 1, 1", "+f")
  } else if constexpr (!is_16_bit<A::dtype>) {
    GEMMET_WGMMA_8_BIT(SS, A::dtype, B::dtype)
  } else if constexpr (A::is_k_major && B::is_k_major) {
    GEMMET_WGMMA_16_BIT(SS, A::dtype, "0, 0")
  } else if constexpr (A::is_k_major) {
    GEMMET_WGMMA_16_BIT(SS, A::dtype, "0, 1")
  } else if constexpr (B::is_k_major) {
    GEMMET_WGMMA_16_BIT(SS, A::dtype, "1, 0")
  } else {
    GEMMET_WGMMA_16_BIT(SS, A::dtype, "1, 1")
  }
}

/// The same with this thread's fragment of A.
template <DType AType, class B, class Accumulator, int Count>
__device__ __forceinline__ void wgmma_rs(Accumulator (&d)[Count], const std::uint32_t (&a)[4],
                                         std::uint64_t b, bool accumulate) {
  static_assert(wgmma_multiplies<AType, B::dtype>);
  if constexpr (AType == DType::f32) {
    GEMMET_WGMMA(RS, "k8.f32.tf32.tf32", ", 1, 1", "+f")
  } else if constexpr (!is_16_bit<AType>) {
    GEMMET_WGMMA_8_BIT(RS, AType, B::dtype)
  } else if constexpr (B::is_k_major) {
    GEMMET_WGMMA_16_BIT(RS, AType, "0")
  } else {
    GEMMET_WGMMA_16_BIT(RS, AType, "1")
  }
}

/// All the k steps of two tiles.
template <class A, class B, class Accumulator, int Count>
__device__ __forceinline__ void wgmma_ss_tile(Accumulator (&d)[Count], SharedAddress a,
                                              SharedAddress b, bool accumulate) {
#pragma unroll
  for (int step = 0; step < wgmma_k_steps; ++step) {
    wgmma_ss<A, B>(d, A::descriptor(a, step), B::descriptor(b, step), accumulate || step > 0);
  }
}

__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Makes one group of the instructions that were issued since the last commit.
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Until at most the latest `Pending` groups are still running.
template <int Pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving accesses to these registers across a fence or a wait. It emits
/// no instruction.
template <int Count>
__device__ __forceinline__ void fence_registers(float (&registers)[Count]) {
#pragma unroll
  for (float& one : registers) asm volatile("" : "+f"(one)::"memory");
}
template <class Integer, int Count>
__device__ __forceinline__ void fence_registers(Integer (&registers)[Count]) {
#pragma unroll
  for (Integer& one : registers) asm volatile("" : "+r"(one)::"memory");
}

}  // namespace gemmet::detail::cuda::kernels::sm90
