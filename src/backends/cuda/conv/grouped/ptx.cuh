#pragma once

// The grouped kernel's PTX. A row of an ldmatrix is a vector and an MMA's k is two, of 16-bit
// elements and of TF32 alike, so one main loop serves both.

#include "backends/cuda/common/mma.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ uint4 vectors[];
  return reinterpret_cast<char*>(vectors);
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// If the source does not exist, the copy zero-fills and reads nothing.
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

/// `data + offset`, opaque to the compiler. It would merge the offset with earlier ones, and redo
/// the whole 64-bit sum for each access.
template <class T>
__device__ __forceinline__ T* advanced(T* data, int offset) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(data) : "r"(offset), "n"(sizeof(T)));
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

/// Stores the word's low bits, under a predicate rather than a branch.
template <class T>
__device__ __forceinline__ void store_if(bool exists, T* global, std::uint32_t word) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.u%3 [%1], %0; }" ::"r"(word),
               "l"(global), "r"(static_cast<int>(exists)), "n"(8 * sizeof(T))
               : "memory");
}

template <int Count>
__device__ __forceinline__ void store_if(bool exists, void* global,
                                         const std::uint32_t (&words)[Count]) {
  if constexpr (Count == 4) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st.global.v4.b32 [%0], {%2, %3, %4, %5}; }" ::"l"(
            global),
        "r"(static_cast<int>(exists)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p st.global.v2.b32 [%0], {%2, %3}; }" ::"l"(global),
        "r"(static_cast<int>(exists)), "r"(words[0]), "r"(words[1])
        : "memory");
  }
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

/// Tensor cores would truncate, which shrinks every product.
__device__ __forceinline__ std::uint32_t rounded_to_tf32(std::uint32_t bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

/// d += a b, for 16 rows, 8 columns and two vectors of k.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const std::uint32_t (&a)[4],
                                    const std::uint32_t (&b)[2]) {
  if constexpr (sizeof(T) == 2) {
    mma_m16n8k16<T>(d, a, {b[0], b[1]});
  } else {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
}

/// The same for one vector of k.
template <class T>
__device__ __forceinline__ void mma(float (&d)[4], const std::uint32_t (&a)[2],
                                    const std::uint32_t (&b)[1]) {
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
}

}  // namespace gemmet::detail::cuda::kernels::grouped
