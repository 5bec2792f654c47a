#pragma once

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {

/// The maxima of some words' lanes, and their taps in lanes of the same width, so that 16-bit
/// numbers go through packed instructions.
template <class T, int Words = 4>
struct Maxima {
  using Values = Chunk<T, 4 * Words / sizeof(T)>;
  static constexpr std::uint32_t each_lane = sizeof(T) == 2 ? 0x10001 : 1;

  __device__ __forceinline__ explicit Maxima(int first_tap) {
    Values lowest;
#pragma unroll
    for (T& value : lowest.values) value = static_cast<T>(-INFINITY);
    memcpy(values, &lowest, sizeof values);
#pragma unroll
    for (std::uint32_t& word : taps) word = first_tap * each_lane;
  }

  /// All ones in each lane that `other` takes: the first NaN wins, or else the first of equals.
  __device__ __forceinline__ static std::uint32_t yields(std::uint32_t own, std::uint32_t other) {
    using Word =
        std::conditional_t<sizeof(T) == 4, float,
                           std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>>;
    const Word best = as_chunk<Word>(own).values[0];
    const Word next = as_chunk<Word>(other).values[0];
    if constexpr (sizeof(T) == 2) {
      return __hgtu2_mask(next, best) & __heq2_mask(best, best);
    } else {
      return !(next <= best) && best == best ? ~0U : 0;
    }
  }

  __device__ __forceinline__ void add(const Values& chunk, int tap) {
    std::uint32_t words[Words];
    memcpy(words, &chunk, sizeof words);
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      const std::uint32_t mask = yields(values[i], words[i]);
      values[i] = (words[i] & mask) | (values[i] & ~mask);
      taps[i] = ((tap * each_lane) & mask) | (taps[i] & ~mask);
    }
  }

  __device__ __forceinline__ int tap(int lane) const {
    return sizeof(T) == 2 ? (taps[lane / 2] >> (16 * (lane % 2))) & 0xffff : taps[lane];
  }

  std::uint32_t values[Words];
  std::uint32_t taps[Words];
};

}  // namespace gemmet::detail::cuda::kernels
