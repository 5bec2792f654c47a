#pragma once

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/raw_bits.cuh"
#include "backends/cuda/pool/lanes.hpp"

namespace gemmet::detail::cuda::kernels {

/// What a thread works on: its index among the blocks or pixels of three axes, and its lanes.
template <int Count, bool IsVectorised>
class Lanes {
 public:
  __device__ __forceinline__ Lanes(const LaneGroups& groups, const Divisor& slices,
                                   const Divisor& rows, const Divisor& columns)
      : apart_(groups.count.size()) {
    image = static_cast<int>(global_thread_index());
    const bool are_innermost = IsVectorised || groups.are_innermost;
    if (are_innermost) group_ = groups.count.divmod(image);
    index[2] = columns.divmod(image);
    index[1] = rows.divmod(image);
    index[0] = slices.divmod(image);
    if (!are_innermost) group_ = groups.count.divmod(image);
    if constexpr (!IsVectorised) {
      last_ = groups.channels - 1 - group_;
      groups.count.divmod(last_);
    }
  }

  /// Lanes past the last channel repeat it, so that none needs a predicate.
  __device__ __forceinline__ int channel(int lane) const {
    return IsVectorised ? (group_ * Count) + lane : group_ + (min(lane, last_) * apart_);
  }
  /// The first lane's pixel 0.
  template <class T>
  __device__ __forceinline__ T* origin(T* data, std::int64_t image_stride,
                                       std::int64_t stride) const {
    return data + (image * image_stride) +
           (IsVectorised ? group_ * Count : group_ * static_cast<int>(stride));
  }
  /// From the first lane.
  __device__ __forceinline__ int offset(int lane, std::int64_t stride) const {
    return IsVectorised ? lane : min(lane, last_) * apart_ * static_cast<int>(stride);
  }

  /// Lanes as they are loaded. Packing them at once would stall the thread before its next load.
  template <class T>
  struct Loaded {
    __device__ __forceinline__ Chunk<T, Count> get() const {
      Chunk<T, Count> chunk;
      memcpy(&chunk, bits, sizeof chunk);
      return chunk;
    }
    RawBits<sizeof(T) * (IsVectorised ? Count : 1)> bits[IsVectorised ? 1 : Count];
  };

  template <class T>
  __device__ __forceinline__ Loaded<T> load(const T* first, std::int64_t stride) const {
    Loaded<T> loaded;
    using Bits = std::remove_reference_t<decltype(loaded.bits[0])>;
#pragma unroll
    for (int lane = 0; lane < (IsVectorised ? 1 : Count); ++lane) {
      loaded.bits[lane] = __ldg(reinterpret_cast<const Bits*>(first + offset(lane, stride)));
    }
    return loaded;
  }

  template <class T>
  __device__ __forceinline__ void store(const Chunk<T, Count>& chunk, T* first,
                                        std::int64_t stride) const {
    if constexpr (IsVectorised) {
      RawBits<sizeof chunk> bits;
      memcpy(&bits, &chunk, sizeof bits);
      *reinterpret_cast<decltype(bits)*>(first) = bits;
    } else {
#pragma unroll
      for (int lane = 0; lane < Count; ++lane) first[offset(lane, stride)] = chunk.values[lane];
    }
  }

  int image;
  int index[3];

 private:
  int apart_;
  int group_ = 0;
  int last_ = 0;
};

/// Steps through a box, a patch at a time, in one loop. nvcc would hoist the arithmetic of nested
/// ones into more registers than there are, though most run once.
struct BoxWalk {
  __device__ __forceinline__ void advance(int down, int height, int across, int width) {
    left += across;
    top += left < width ? 0 : down;
    left = left < width ? left : 0;
    slice += top < height ? 0 : 1;
    top = top < height ? top : 0;
  }
  int slice = 0;
  int top = 0;
  int left = 0;
};

/// `use(T{}, std::bool_constant<IsVectorised>{})`, for f16, bf16 or f32. Null for the others.
template <class Use>
auto with_lanes(DType dtype, bool is_vectorised, const Use& use) {
  using Result = decltype(use(float{}, std::true_type{}));
  return with_real_type(dtype, [&](auto element) -> Result {
    if constexpr (sizeof element == 8) {
      return nullptr;
    } else {
      return is_vectorised ? use(element, std::true_type{}) : use(element, std::false_type{});
    }
  });
}

}  // namespace gemmet::detail::cuda::kernels
