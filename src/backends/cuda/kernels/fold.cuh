#pragma once

// A running maximum or sum, for pooling.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "core/compensated_sum.hpp"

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

  /// In place of `add` for a long window, which goes by short runs so that its sum does not drift.
  __device__ __forceinline__ void add_run(const Fold& run) {
    if constexpr (IsMax) {
      add(run.held);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        runs[i].add(run.held.values[i]);
        held.values[i] = runs[i].value();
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
      for (Held& value : means.values) {
        // One Newton step makes the product by the reciprocal a correctly rounded quotient.
        const Held quotient = value * share;
        value =
            isfinite(quotient) ? fma(fma(-quotient, divisor, value), share, quotient) : quotient;
      }
      return narrowed<T>(means.values);
    }
  }

  Chunk<Held, Count> held;
  CompensatedSum<Carrier<T>> runs[Count];
};

/// Whether a result may be an average whose sum overflowed. No sum of f16 can.
template <class T, bool IsMax>
__device__ __forceinline__ bool is_suspect(T result) {
  if constexpr (IsMax || std::is_same_v<T, __half>) {
    return false;
  } else {
    return !isfinite(static_cast<Carrier<T>>(result));
  }
}

/// The taps of a window along one axis, and the elements from each to the next.
template <class Index>
struct Extent {
  Index count = 1;
  Index stride = 0;
};

/// Takes a suspect average again, in a unit so large that its sum cannot overflow.
template <class T, class Index>
__device__ __forceinline__ T scaled_mean(const T* first, Extent<Index> planes, Extent<Index> lines,
                                         Extent<Index> taps, Carrier<T> divisor) {
  using Real = Carrier<T>;
  constexpr Real unit = 0x1p64;
  CompensatedSum<Real> sum;
#pragma unroll 1
  for (Index plane = 0; plane < planes.count; ++plane) {
#pragma unroll 1
    for (Index line = 0; line < lines.count; ++line) {
      const T* const row = first + (plane * planes.stride) + (line * lines.stride);
#pragma unroll 1
      for (Index tap = 0; tap < taps.count && !isnan(sum.value()); ++tap) {
        sum.add(static_cast<Real>(row[tap * taps.stride]) * (1 / unit));
      }
    }
  }
  return static_cast<T>(sum.value() / divisor * unit);
}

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
