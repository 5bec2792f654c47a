#pragma once

// What the loads of filters and of patches share. Whatever their layouts in global memory, both end
// up in shared memory as vectors of channels.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/conv/grouped/places.cuh"
#include "backends/cuda/conv/grouped/ptx.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// Loads move bits, and need only an element's size.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, std::uint16_t, std::uint32_t>;

/// Calls `visit(place, first_row)` for each of this thread's places in a row.
template <class Visit>
__device__ __forceinline__ void for_each_place(const Sweep& sweep, Visit visit) {
  int first_row = unhoisted_thread_index() - sweep.first_thread;
  int place = sweep.width.divmod(first_row);
  if (first_row >= sweep.step) return;
#pragma unroll 1
  for (; place < sweep.width.size(); place += sweep.threads) visit(place, first_row);
}

/// A vector of channels, each in a register. `load` only issues the loads, so that a thread has
/// many in flight before it stalls in `packed`.
template <class Bits>
struct Gathered {
  /// Channels `first` and on, of the `count` that start at `data`. The others are zeros.
  __device__ __forceinline__ void load(const Bits* data, int stride, int first, int count) {
    data = advanced(data, first * stride);
#pragma unroll
    for (int i = 0; i < per_vector<Bits>; ++i) {
      words[i] = load_or_zero(data, is_within(first + i, count));
      data = advanced(data, stride);
    }
  }

  /// 16-bit channels come from the low halves of the words, or from the high ones.
  __device__ __forceinline__ uint4 packed(bool is_high = false) const {
    const auto word = [&](int i) {
      if constexpr (sizeof(Bits) == 4) {
        return words[i];
      } else {
        return __byte_perm(words[2 * i], words[(2 * i) + 1], is_high ? 0x7632 : 0x5410);
      }
    };
    return {word(0), word(1), word(2), word(3)};
  }

  std::uint32_t words[per_vector<Bits>];
};

}  // namespace gemmet::detail::cuda::kernels::grouped
