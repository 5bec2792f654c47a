#pragma once

// A running maximum or sum, for pooling.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {

/// A type that holds every value of T, and sums of them.
template <class T>
using Carrier = std::conditional_t<sizeof(T) == 8, double, float>;

template <class T>
__device__ __forceinline__ T maximum_or_nan(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return x > y ? x : y;
  } else if constexpr (sizeof(T) == 2) {
    return __hmax_nan(x, y);
  } else if constexpr (sizeof(T) == 4) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  } else {
    return x > y || x != x ? x : y;
  }
}

template <class T, int Count, bool IsMax>
struct Fold {
  /// A maximum needs no wider type, and narrow ones are compared several at a time.
  using Held = std::conditional_t<IsMax, T, Carrier<T>>;

  __device__ __forceinline__ Fold() {
#pragma unroll
    for (Held& value : held.values) {
      if constexpr (std::is_integral_v<Held>) {
        value = std::is_signed_v<Held> ? -128 : 0;
      } else {
        value = static_cast<Held>(IsMax ? -INFINITY : 0.0F);
      }
    }
  }

  __device__ __forceinline__ static Held of(Held x, Held y) {
    if constexpr (IsMax) {
      return maximum_or_nan(x, y);
    } else {
      return x + y;
    }
  }

  __device__ __forceinline__ void add(const Chunk<T, Count>& chunk) {
    if constexpr (IsMax && sizeof(T) < 4 && Count > 1) {
      using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      using Word = std::conditional_t<sizeof(T) == 1, unsigned, Pair>;
      Word own[4];
      Word other[4];
      memcpy(own, &held, 16);
      memcpy(other, &chunk, 16);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (sizeof(T) == 2) {
          own[i] = __hmax2_nan(own[i], other[i]);
        } else {
          own[i] = std::is_signed_v<T> ? __vmaxs4(own[i], other[i]) : __vmaxu4(own[i], other[i]);
        }
      }
      memcpy(&held, own, 16);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        held.values[i] = of(held.values[i], static_cast<Held>(chunk.values[i]));
      }
    }
  }

  __device__ __forceinline__ Chunk<T, Count> result([[maybe_unused]] Carrier<T> divisor) const {
    if constexpr (IsMax) {
      return held;
    } else {
      Chunk<Held, Count> means = held;
      Held share = 0;
      if constexpr (sizeof(T) == 2) {
        share = __fdividef(1, divisor);
      } else {
        share = 1 / divisor;
      }
#pragma unroll
      for (Held& value : means.values) value *= share;
      return narrowed<T>(means.values);
    }
  }

  Chunk<Held, Count> held;
};

/// `pick(T{}, std::bool_constant<IsMax>{})`
template <class Pick>
auto with_fold(DType dtype, bool is_max, const Pick& pick) {
  if (dtype == DType::i8) return pick(std::int8_t{}, std::true_type{});
  if (dtype == DType::u8) return pick(std::uint8_t{}, std::true_type{});
  return with_real_type(dtype, [&](auto element) {
    return is_max ? pick(element, std::true_type{}) : pick(element, std::false_type{});
  });
}

}  // namespace gemmet::detail::cuda::kernels
