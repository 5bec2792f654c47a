#pragma once

// Tiles of a product whose inputs are in shared memory, with any strides. A tile that overhangs the
// matrix repeats its last row or column, and drops those results.

#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/gemm/small/params.hpp"
#include "backends/cuda/gemm/small/shared.cuh"

namespace gemmet::detail::cuda::kernels::small {

/// A tile's row and column among a matrix's, and the matrix or the slice of k that it belongs to.
struct TilePlace {
  int group;
  int m;
  int n;
};

__device__ __forceinline__ TilePlace place_of_tile(const Product& product, int index) {
  const int row = product.tiles_n.quotient(index);
  const int group = product.tiles_m.quotient(row);
  return {group, row - (group * product.tiles_m.value), index - (row * product.tiles_n.value)};
}

template <class T>
__device__ __forceinline__ void multiply_add(T& sum, T a, T b) {
  if constexpr (is_real<T>) {
    sum = fma(a, b, sum);
  } else {
    sum.real = fma(-a.imaginary, b.imaginary, fma(a.real, b.real, sum.real));
    sum.imaginary = fma(a.imaginary, b.real, fma(a.real, b.imaginary, sum.imaginary));
  }
}

/// A thread's tile. Its rows are `tiles_m` apart, so that neighbouring threads read neighbouring
/// rows, and its columns likewise.
template <class T, int Side>
class FmaTile {
 public:
  static constexpr int lanes = 1;

  __device__ __forceinline__ FmaTile(const Product& product, int tile_m, int tile_n)
      : product_(product), tile_m_(tile_m), tile_n_(tile_n) {}

  /// Adds one in `slices` of the k addends, from number `slice` on.
  __device__ __forceinline__ void accumulate(int a, int b, int k, int slice, int slices) {
    const int a_stride = product_.a_box.column_stride;
    const int b_stride = product_.b_box.row_stride;
    int rows[Side];
    int columns[Side];
#pragma unroll
    for (int i = 0; i < Side; ++i) {
      rows[i] = pinned(a + (slice * a_stride) +
                       (min(row(i), product_.m - 1) * product_.a_box.row_stride));
      columns[i] = pinned(b + (slice * b_stride) +
                          (min(column(i), product_.n - 1) * product_.b_box.column_stride));
    }
    const auto add = [&](int at) {
      Accumulator<T> left[Side];
      Accumulator<T> right[Side];
#pragma unroll
      for (int i = 0; i < Side; ++i) {
        left[i] = widened(shared_at<T>(rows[i] + pinned(at * a_stride)), product_.conjugates_a);
        right[i] = widened(shared_at<T>(columns[i] + pinned(at * b_stride)), product_.conjugates_b);
      }
#pragma unroll
      for (int i = 0; i < Side * Side; ++i) multiply_add(acc_[i], left[i / Side], right[i % Side]);
    };
    int at = 0;
#pragma unroll 2
    for (; at + slices <= k; at += slices) add(at);
    if (slices > 1 && at + slice < k) add(at);
  }

  __device__ __forceinline__ void store(int to, int row_stride, int column_stride) const {
    int columns[Side];
#pragma unroll
    for (int j = 0; j < Side; ++j) columns[j] = pinned(column(j) * column_stride);
#pragma unroll
    for (int i = 0; i < Side; ++i) {
      const int start = pinned(to + (row(i) * row_stride));
#pragma unroll
      for (int j = 0; j < Side; ++j) {
        if (row(i) < product_.m && column(j) < product_.n) {
          shared_at<Accumulator<T>>(start + columns[j]) = acc_[(i * Side) + j];
        }
      }
    }
  }

 private:
  __device__ __forceinline__ int row(int i) const { return tile_m_ + (i * product_.tiles_m.value); }
  __device__ __forceinline__ int column(int i) const {
    return tile_n_ + (i * product_.tiles_n.value);
  }

  const Product& product_;
  int tile_m_;
  int tile_n_;
  Accumulator<T> acc_[Side * Side] = {};
};

/// d += a b in f64 (DMMA), on each thread's fragments of a 16x4 a, a 4x8 b and 16x8 accumulators.
__device__ __forceinline__ void mma_m16n8k4(double (&d)[4], double upper, double lower, double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(upper), "d"(lower), "d"(b));
#elif __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};"
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(upper), "d"(lower), "d"(b));
#endif
}

/// A warp's tile of 16 rows, on tensor cores. f32 and c64 are multiplied in f64: DMMA has the rate
/// of f32 FMAs, but takes a fraction of their instructions and loads.
///
/// Lane 4 * quad + part loads every eighth row and column from `quad` on, at every fourth k from
/// `part` on. For 16-bit inputs that permutes k, in a and b alike. Past the end of k both are
/// zeros.
template <class T, int Columns>
class MmaTile {
 public:
  static constexpr int lanes = 32;

  __device__ __forceinline__ MmaTile(const Product& product, int tile_m, int tile_n)
      : product_(product), row_(16 * tile_m), column_(Columns * tile_n) {}

  /// Adds one in `slices` of the k blocks, from number `slice` on.
  __device__ __forceinline__ void accumulate(int a, int b, int k, int slice, int slices) {
    const int a_stride = product_.a_box.column_stride;
    const int b_stride = product_.b_box.row_stride;
    int rows[2];
    int columns[fragments];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = min(row_ + (8 * i) + quad(), product_.m - 1);
      rows[i] = pinned(a + (part() * a_stride) + (row * product_.a_box.row_stride));
    }
#pragma unroll
    for (int i = 0; i < fragments; ++i) {
      const int column = min(column_ + (8 * i) + quad(), product_.n - 1);
      columns[i] = pinned(b + (part() * b_stride) + (column * product_.b_box.column_stride));
    }
    const auto add_block = [&](int base, bool is_whole) {
      const auto load = [&](T(&values)[depth], int line, int stride) {
#pragma unroll
        for (int i = 0; i < depth; ++i) {
          const int at = base + (4 * i);
          values[i] = is_whole || at + part() < k ? shared_at<T>(line + pinned(at * stride)) : T{};
        }
      };
      T left[2][depth];
      T right[fragments][depth];
      load(left[0], rows[0], a_stride);
      load(left[1], rows[1], a_stride);
#pragma unroll
      for (int i = 0; i < fragments; ++i) load(right[i], columns[i], b_stride);
#pragma unroll
      for (int i = 0; i < fragments; ++i) {
        if (i + 1 < fragments || column_ + (8 * i) < product_.n) multiply(i, left, right[i]);
      }
    };
    int base = slice * block_k;
#pragma unroll(fragments == 2 ? 2 : 1)
    for (; base + block_k <= k; base += slices * block_k) add_block(base, true);
    if (base < k) add_block(base, false);
  }

  __device__ __forceinline__ void store(int to, int row_stride, int column_stride) const {
    const int row = row_ + quad();
    const int column = column_ + (2 * part());
    const int start = pinned(to + (row * row_stride) + (column * column_stride));
#pragma unroll
    for (int i = 0; i < 4 * fragments; ++i) {
      const int down = i / 2 % 2 * 8;
      const int across = (i / 4 * 8) + (i % 2);
      const int address = start + pinned((down * row_stride) + (across * column_stride));
      if (row + down >= product_.m || column + across >= product_.n) continue;
      auto& result = shared_at<Accumulator<T>>(address);
      if constexpr (is_real<T>) {
        result = static_cast<Accumulator<T>>(real_[i / 4][i % 4]);
      } else {
        using Real = decltype(T::real);
        result = {static_cast<Real>(real_[i / 4][i % 4]),
                  static_cast<Real>(imaginary_[i / 4][i % 4])};
      }
    }
  }

 private:
  static constexpr bool is_16_bit = sizeof(T) == 2;
  /// One instruction's columns are 8.
  static constexpr int fragments = Columns / 8;
  /// The values of k that a lane loads for one instruction.
  static constexpr int depth = is_16_bit ? 4 : 1;
  static constexpr int block_k = 4 * depth;

  __device__ __forceinline__ static int quad() { return threadIdx.x % 32 / 4; }
  __device__ __forceinline__ static int part() { return threadIdx.x % 4; }

  __device__ __forceinline__ void multiply(int fragment, const T (&a)[2][depth],
                                           const T (&b)[depth]) {
    if constexpr (is_16_bit) {
      const auto pair = [](const T(&values)[depth], int at) {
        std::uint32_t bits = 0;
        memcpy(&bits, &values[at], sizeof bits);
        return bits;
      };
      mma_m16n8k16<T>(real_[fragment], {pair(a[0], 0), pair(a[1], 0), pair(a[0], 2), pair(a[1], 2)},
                      {pair(b, 0), pair(b, 2)});
    } else if constexpr (is_real<T>) {
      mma_m16n8k4(real_[fragment], a[0][0], a[1][0], b[0]);
    } else {
      const auto wide = [](T value, bool conjugate) {
        value = conjugated_if(conjugate, value);
        return Complex<double>{value.real, value.imaginary};
      };
      const auto upper = wide(a[0][0], product_.conjugates_a);
      const auto lower = wide(a[1][0], product_.conjugates_a);
      const auto right = wide(b[0], product_.conjugates_b);
      mma_m16n8k4(real_[fragment], upper.real, lower.real, right.real);
      mma_m16n8k4(imaginary_[fragment], upper.real, lower.real, right.imaginary);
      mma_m16n8k4(real_[fragment], upper.imaginary, lower.imaginary, -right.imaginary);
      mma_m16n8k4(imaginary_[fragment], upper.imaginary, lower.imaginary, right.real);
    }
  }

  const Product& product_;
  int row_;
  int column_;
  std::conditional_t<is_16_bit, float, double> real_[fragments][4] = {};
  double imaginary_[fragments][4] = {};
};

/// `Use::with<Tile>(values...)`. One kernel has every tile, as most of its code serves them all.
template <class T, class Use, class... Values>
__device__ __forceinline__ void with_tile(TileShape tile, const Values&... values) {
  if (tile.columns == 16) return Use::template with<MmaTile<T, 16>>(values...);
  if (tile.is_mma()) return Use::template with<MmaTile<T, max_mma_columns(!is_real<T>)>>(values...);
  if (tile.rows == 2) return Use::template with<FmaTile<T, 2>>(values...);
  if constexpr (max_fma_side(sizeof(T)) == 4) {
    if (tile.rows == 4) return Use::template with<FmaTile<T, 4>>(values...);
  }
  Use::template with<FmaTile<T, 3>>(values...);
}

}  // namespace gemmet::detail::cuda::kernels::small
