#pragma once

// Loads and stores of Rows. `Real` is double for f64, and float for the other dtypes.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/experts/rows.hpp"

namespace gemmet::detail::cuda::kernels::experts {

template <class Real>
using Quad = Chunk<Real, quad>;

/// A contraction into an FMA could differ between two copies of the code.
__device__ __forceinline__ float rounded_sum(float a, float b) { return __fadd_rn(a, b); }
__device__ __forceinline__ double rounded_sum(double a, double b) { return __dadd_rn(a, b); }

template <class Real>
__device__ __forceinline__ Real load_element(const Rows& rows, std::int64_t at) {
  if constexpr (sizeof(Real) == 8) {
    return static_cast<const double*>(rows.data)[at];
  } else {
    return real_of(load_bits(rows.data, at, rows.dtype), rows.dtype);
  }
}

/// Only the first `count` elements exist, which is at least 1. The last stands in for the others.
template <class Real>
__device__ __forceinline__ Quad<Real> load_quad(const Rows& rows, std::int64_t row,
                                                std::int64_t column, int count) {
  const std::int64_t at = (row * rows.row_stride) + (column * rows.column_stride);
  Quad<Real> loaded;
  const auto place = [&](int i) { return at + (min(i, count - 1) * rows.column_stride); };
  if constexpr (sizeof(Real) == 4) {
    if (rows.dtype != DType::f32) {
      std::uint32_t bits[quad];
#pragma unroll
      for (int i = 0; i < quad; ++i)
        bits[i] = static_cast<const std::uint16_t*>(rows.data)[place(i)];
#pragma unroll
      for (int i = 0; i < quad; ++i) loaded.values[i] = real_of(bits[i], rows.dtype);
      return loaded;
    }
  }
#pragma unroll
  for (int i = 0; i < quad; ++i) loaded.values[i] = static_cast<const Real*>(rows.data)[place(i)];
  return loaded;
}

template <class T, class Real, int Count>
__device__ __forceinline__ void store_quads_as(const Rows& rows, std::int64_t at, int step,
                                               int rows_left, int count,
                                               const Real (&values)[Count]) {
  T* const first = static_cast<T*>(rows.data) + at;
  const std::int64_t distance = step * rows.row_stride;
  if (rows.has_quads && count == quad) {
#pragma unroll
    for (int i = 0; i < Count / quad; ++i) {
      const Real* const own = values + (quad * i);
      const Real all[quad] = {own[0], own[1], own[2], own[3]};
      // The compiler would split a plain store, to merge it with those below.
      using Bits = std::conditional_t<sizeof(T) == 2, uint2, uint4>;
      const auto words = as_chunk<Bits>(narrowed<T>(all));
      auto* const to = reinterpret_cast<Bits*>(first + (i * distance));
#pragma unroll
      for (int j = 0; j < sizeof words / sizeof(Bits); ++j) {
        if (i * step < rows_left) __stwb(to + j, words.values[j]);
      }
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (i / quad * step < rows_left && i % quad < count) {
      first[(i / quad * distance) + (i % quad * rows.column_stride)] = static_cast<T>(values[i]);
    }
  }
}

/// Rounds and stores a quad in every `step`-th row from `row` on, within `rows_left`. Only the
/// first `count` elements of each exist.
template <class Real, int Count>
__device__ __forceinline__ void store_quads(const Rows& rows, std::int64_t row, int step,
                                            int rows_left, std::int64_t column, int count,
                                            const Real (&values)[Count]) {
  const std::int64_t at = (row * rows.row_stride) + (column * rows.column_stride);
  if constexpr (sizeof(Real) == 4) {
    if (rows.dtype == DType::bf16) {
      return store_quads_as<__nv_bfloat16>(rows, at, step, rows_left, count, values);
    }
    if (rows.dtype == DType::f16) {
      return store_quads_as<__half>(rows, at, step, rows_left, count, values);
    }
  }
  store_quads_as<Real>(rows, at, step, rows_left, count, values);
}

/// How many elements of the quad at `column` lie in a row of `size`.
__device__ __forceinline__ int quad_count(std::int64_t column, std::int64_t size) {
  return static_cast<int>(max(min(size - column, std::int64_t{quad}), std::int64_t{0}));
}

}  // namespace gemmet::detail::cuda::kernels::experts
