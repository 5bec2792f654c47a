#pragma once

// The PTX by which tensor-core kernels move tiles from global memory to their registers.

#include <cstdint>

namespace gemmet::detail::cuda::kernels {

/// cp.async of 4, 8 or 16 bytes. If the source does not exist, it zero-fills and reads nothing.
template <int Bytes>
__device__ __forceinline__ void cp_async_or_zero(unsigned shared, const void* global, bool exists) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
                 "r"(exists ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared), "l"(global),
                 "n"(Bytes), "r"(exists ? Bytes : 0)
                 : "memory");
  }
}

/// Makes one group of this thread's copies since its last commit.
__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Until at most this thread's latest `Pending` groups are still in flight.
template <int Pending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// `data + offset` as one IMAD.WIDE. The compiler would merge it with the offsets before it, in
/// four instructions of 64-bit arithmetic for each access.
template <class T>
__device__ __forceinline__ T* advanced(T* data, int offset, int times = 1) {
  asm("mad.wide.s32 %0, %1, %2, %0;"
      : "+l"(data)
      : "r"(offset), "r"(times * static_cast<int>(sizeof(T))));
  __builtin_assume(__isGlobal(data));
  return data;
}

/// An element's bits, or 0. Nothing waits for the load until the word is used.
template <class Bits>
__device__ __forceinline__ std::uint32_t load_or_zero(const Bits* global, bool exists) {
  std::uint32_t word = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
               : "+r"(word)
               : "l"(global), "r"(static_cast<int>(exists)), "n"(8 * sizeof(Bits))
               : "memory");
  return word;
}

/// The same value, whose origin the compiler no longer knows. It then neither computes it again nor
/// moves what derives from it out of a loop.
__device__ __forceinline__ unsigned opaque(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// threadIdx.x, for one of a loop's many branches. The compiler would compute what each derives
/// from it before the loop, and hold all that in registers.
__device__ __forceinline__ unsigned unhoisted_thread_index() { return opaque(threadIdx.x); }

/// The warp's index in its block. The shuffle tells the compiler that it is warp-uniform, so what
/// depends only on it stays in uniform registers, and its branches do not diverge.
__device__ __forceinline__ int uniform_warp_index() {
  return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
}

__device__ __forceinline__ void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// Lane 8 i + r gives the address of matrix i's row r, and lane 4 r + c gets that row's word c.
template <int Count>
__device__ __forceinline__ void ldmatrix(std::uint32_t (&words)[Count], unsigned row) {
  if constexpr (Count == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
  } else if constexpr (Count == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(words[0])
                 : "r"(row)
                 : "memory");
  }
}

/// Adds half of TF32's last place, so that the tensor cores' truncation rounds to nearest and does
/// not shrink every product. It keeps every NaN and infinity.
__device__ __forceinline__ std::uint32_t rounded_to_tf32(std::uint32_t bits) {
  const float power_of_two = __uint_as_float(bits & 0xff800000U);
  return __float_as_uint(fmaf(power_of_two, 0x1p-11F, __uint_as_float(bits)));
}

__device__ __forceinline__ uint4 rounded_to_tf32(uint4 bits) {
  return {rounded_to_tf32(bits.x), rounded_to_tf32(bits.y), rounded_to_tf32(bits.z),
          rounded_to_tf32(bits.w)};
}

}  // namespace gemmet::detail::cuda::kernels
