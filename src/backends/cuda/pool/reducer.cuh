#pragma once

// A running maximum or sum, for pooling.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "core/compensated_sum.hpp"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cuda::kernels {

/// A floating-point type that holds every value of T, i8 and u8 included, and sums of them.
template <class T>
using PoolAccumulator = std::conditional_t<sizeof(T) == 8, double, float>;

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

/// `Count` independent reductions.
template <class T, int Count, bool IsMax>
struct Reducer {
  /// A maximum stays in T, so that 8- and 16-bit types can use packed SIMD instructions.
  using Value = std::conditional_t<IsMax, T, PoolAccumulator<T>>;

  __device__ __forceinline__ Reducer() {
#pragma unroll
    for (Value& value : state.values) {
      if constexpr (std::is_integral_v<Value>) {
        value = std::is_signed_v<Value> ? -128 : 0;
      } else {
        value = static_cast<Value>(IsMax ? -INFINITY : 0.0F);
      }
    }
  }

  __device__ __forceinline__ static Value combine(Value x, Value y) {
    if constexpr (IsMax) {
      return maximum_or_nan(x, y);
    } else {
      return x + y;
    }
  }

  __device__ __forceinline__ void add(const Chunk<T, Count>& chunk) {
    if constexpr (IsMax && sizeof(T) < 4 && sizeof chunk == 16) {
      using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
      using Word = std::conditional_t<sizeof(T) == 1, unsigned, Pair>;
      Word own[4];
      Word other[4];
      memcpy(own, &state, 16);
      memcpy(other, &chunk, 16);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (sizeof(T) == 2) {
          own[i] = __hmax2_nan(own[i], other[i]);
        } else {
          own[i] = std::is_signed_v<T> ? __vmaxs4(own[i], other[i]) : __vmaxu4(own[i], other[i]);
        }
      }
      memcpy(&state, own, 16);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        state.values[i] = combine(state.values[i], static_cast<Value>(chunk.values[i]));
      }
    }
  }

  /// In place of `add`, for a large window: adds a short partial sum by compensated summation.
  __device__ __forceinline__ void add_partial(const Reducer& partial) {
    if constexpr (IsMax) {
      add(partial.state);
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        sums[i].add(partial.state.values[i]);
        state.values[i] = sums[i].value();
      }
    }
  }

  __device__ __forceinline__ Chunk<T, Count> result(
      [[maybe_unused]] PoolAccumulator<T> divisor) const {
    if constexpr (IsMax) {
      return state;
    } else {
      Chunk<Value, Count> means = state;
      Value reciprocal = 0;
      if constexpr (sizeof(T) == 2) {
        reciprocal = __fdividef(1, divisor);
      } else {
        reciprocal = 1 / divisor;
      }
#pragma unroll
      for (Value& value : means.values) {
        // One Newton-Raphson step turns value * reciprocal into the correctly rounded quotient.
        const Value quotient = value * reciprocal;
        value = isfinite(quotient) ? fma(fma(-quotient, divisor, value), reciprocal, quotient)
                                   : quotient;
      }
      return narrowed<T>(means.values);
    }
  }

  Chunk<Value, Count> state;
  CompensatedSum<PoolAccumulator<T>> sums[Count];
};

/// Whether a result may be an average whose sum overflowed. An f32 sum of f16 values cannot.
template <class T, bool IsMax>
__device__ __forceinline__ bool may_have_overflowed(T result) {
  if constexpr (IsMax || std::is_same_v<T, __half>) {
    return false;
  } else {
    return !isfinite(static_cast<PoolAccumulator<T>>(result));
  }
}

/// A window along one axis: its taps, and their stride in elements.
template <class Index>
struct WindowExtent {
  Index count = 1;
  Index stride = 0;
};

/// Recomputes an average with its inputs scaled by 2^-64, so that the sum cannot overflow.
template <class T, class Index>
__device__ __forceinline__ T rescaled_mean(const T* first, WindowExtent<Index> depth,
                                           WindowExtent<Index> height, WindowExtent<Index> width,
                                           PoolAccumulator<T> divisor) {
  using Real = PoolAccumulator<T>;
  constexpr Real scale = 0x1p64;
  CompensatedSum<Real> sum;
#pragma unroll 1
  for (Index d = 0; d < depth.count; ++d) {
#pragma unroll 1
    for (Index h = 0; h < height.count; ++h) {
      const T* const row = first + (d * depth.stride) + (h * height.stride);
#pragma unroll 1
      for (Index w = 0; w < width.count && !isnan(sum.value()); ++w) {
        sum.add(static_cast<Real>(row[w * width.stride]) * (1 / scale));
      }
    }
  }
  const Real mean = sum.value() / divisor * scale;
  constexpr Real largest = sizeof(Real) == 8 ? DBL_MAX : FLT_MAX;
  return static_cast<T>(isfinite(sum.value()) ? clamped_mean(mean, largest) : mean);
}

/// `use(T{}, std::bool_constant<IsMax>{})`. i8 and u8 have only max pooling.
template <class Use>
auto with_reducer(DType dtype, bool is_max, const Use& use) {
  if (dtype == DType::i8) return use(std::int8_t{}, std::true_type{});
  if (dtype == DType::u8) return use(std::uint8_t{}, std::true_type{});
  return with_real_type(dtype, [&](auto element) {
    return is_max ? use(element, std::true_type{}) : use(element, std::false_type{});
  });
}

}  // namespace gemmet::detail::cuda::kernels
