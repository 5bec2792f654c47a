#pragma once

// Loads of x. They stay in 32-bit words until their use, as the compiler would spend several
// instructions on each 16-bit element that crosses a branch.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/step_by.cuh"
#include "backends/cuda/reduce/params.hpp"

namespace gemmet::detail::cuda::kernels::over_axes {

/// The bytes from the aligned address below.
__device__ __forceinline__ int skew_of(const void* address) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(address) % 16);
}

__device__ __forceinline__ const uint4* vector_holding(const void* address) {
  return reinterpret_cast<const uint4*>(reinterpret_cast<std::uintptr_t>(address) >> 4U << 4U);
}

/// A vector that holds some of x, without any bytes outside the span.
__device__ __forceinline__ uint4 load_within(const uint4* vector, const Bounds& bounds) {
  const auto low_bits = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(vector));
  if ((low_bits != bounds.edges[0]) & (low_bits != bounds.edges[1])) return __ldca(vector);
  const Span& span = bounds.span;
  uint4 words{};
#pragma unroll 1
  for (int i = 0; i < 8; ++i) {
    const auto* const half = reinterpret_cast<const std::uint16_t*>(vector) + i;
    const auto address = reinterpret_cast<std::uintptr_t>(half);
    const unsigned bits = address >= span.begin && address < span.end ? __ldca(half) : 0;
    words = {__funnelshift_r(words.x, words.y, 16), __funnelshift_r(words.y, words.z, 16),
             __funnelshift_r(words.z, words.w, 16), __funnelshift_r(words.w, bits, 16)};
  }
  return words;
}

/// One element's bits in memory, and in a register.
template <class T>
using Stored = std::conditional_t<sizeof(T) == 2, std::uint16_t, T>;
template <class T>
using Word = std::conditional_t<sizeof(T) == 2, std::uint32_t, T>;

/// Of a word with two elements, the low one.
template <class T>
__device__ __forceinline__ Accumulator<T> value_in(Word<T> word) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(__ushort_as_half(static_cast<std::uint16_t>(word)));
  } else if constexpr (sizeof(T) == 2) {
    return __uint_as_float(word << 16U);
  } else {
    return word;
  }
}

template <class T>
__device__ __forceinline__ Accumulator<T> value_in(uint4 vector, int index) {
  if constexpr (sizeof(T) == 2) {
    const auto words = as_chunk<std::uint32_t>(vector);
    const std::uint32_t word = words.values[index / 2];
    if (index % 2 == 0) return value_in<T>(word);
    if constexpr (std::is_same_v<T, __half>) {
      return __high2float(as_chunk<__half2>(word).values[0]);
    } else {
      return __uint_as_float(word & 0xffff0000U);
    }
  } else {
    return as_chunk<T>(vector).values[index];
  }
}

template <class T>
__device__ __forceinline__ void widen(uint4 vector, Accumulator<T> (&values)[per_vector<T>]) {
#pragma unroll
  for (int i = 0; i < per_vector<T>; ++i) values[i] = value_in<T>(vector, i);
}

/// A word that is full of this value.
template <class T>
__device__ __forceinline__ Word<T> word_of(Accumulator<T> value) {
  if constexpr (sizeof(T) == 2) {
    return as_chunk<std::uint16_t>(static_cast<T>(value)).values[0] * 0x10001U;
  } else {
    return value;
  }
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
