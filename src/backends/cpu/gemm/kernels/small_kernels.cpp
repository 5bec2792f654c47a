#include "backends/cpu/gemm/kernels/small_kernels.hpp"

#ifdef __x86_64__

#include <algorithm>
#include <array>
#include <complex>

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/gemm/kernels/lanes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Lanes>
class VectorSmallBatch {
 public:
  static void multiply(const SmallBatch& batch) {
    if (batch.m <= most_rows || batch.m * batch.n * word_bytes <= 1024) {
      return multiply_all(batch, 0, batch.count);
    }
    // Passes over parts of each matrix would defeat the hardware's prefetchers.
    for (std::int64_t matrix = 0; matrix < batch.count; ++matrix) {
      multiply_all(batch, matrix, matrix + 1);
    }
  }

 private:
  using Vector = typename Lanes::Vector;
  static constexpr int most_rows = 6;
  static constexpr std::int64_t word_bytes = sizeof(typename Lanes::Sum);

  /// A pass over these matrices for each tile.
  static void multiply_all(const SmallBatch& batch, std::int64_t begin, std::int64_t end) {
    static constexpr auto tiles = []<int... Index>(std::integer_sequence<int, Index...> /*all*/) {
      using Tiles =
          void (*)(const SmallBatch*, std::int64_t, std::int64_t, std::int64_t, std::int64_t);
      return std::array<Tiles, sizeof...(Index)>{
          Lanes::template compiled<multiply_tiles<(Index / 2) + 1, (Index % 2) + 1>>...};
    }(std::make_integer_sequence<int, 2 * most_rows>{});
    for (std::int64_t row = 0, left = divide_up<std::int64_t>(batch.m, most_rows); left > 0;
         --left) {
      const std::int64_t rows = divide_up(batch.m - row, left);
      for (std::int64_t column = 0; column < batch.n; column += 2 * Lanes::count) {
        tiles[(2 * (rows - 1)) + (batch.n - column > Lanes::count ? 1 : 0)](&batch, begin, end, row,
                                                                            column);
      }
      row += rows;
    }
  }

  GEMMET_INLINE static void prefetch(const Lookahead* operands, std::int64_t matrix,
                                     std::int64_t first_row, std::int64_t rows) {
    for (const auto& [first, matrix_bytes, share_bytes] : std::span{operands, 3}) {
      const std::byte* const share = first + (matrix * matrix_bytes) + (first_row * share_bytes);
      for (std::int64_t at = 0; at < rows * share_bytes; at += cache_line) {
        __builtin_prefetch(share + at);
      }
    }
  }

  /// The same tile of every matrix.
  template <int Rows, int Vectors>
  GEMMET_INLINE static void multiply_tiles(const SmallBatch* given, std::int64_t begin,
                                           std::int64_t end, std::int64_t first_row,
                                           std::int64_t column) {
    const SmallBatch batch = *given;
    constexpr std::int64_t last = (Vectors - 1) * Lanes::bytes;
    const std::int64_t last_bytes =
        std::min(Lanes::bytes, ((batch.n - column) * word_bytes) - last);
    const std::int64_t first_ahead =
        batch.continues ? batch.k + (batch.k * first_row / batch.m) : 0;
    const std::int64_t share = batch.continues ? (Rows << 8) / batch.m : 0;
    for (std::int64_t matrix = begin; matrix < end; ++matrix) {
      if (batch.ahead != nullptr && column == 0) prefetch(batch.ahead, matrix, first_row, Rows);
      const std::byte* a =
          batch.a + (matrix * batch.a_strides.batch) + (first_row * batch.a_strides.row);
      const std::byte* b = batch.b + (matrix * batch.b_strides.batch) + (column * word_bytes);
      std::array<std::array<Vector, Vectors>, Rows> sums;
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) sums[row].front() = sums[row].back() = Vector{};
      for (std::int64_t k = 0; k < batch.k; ++k) {
        if (batch.continues) {
          // Each row of tiles takes its share, so that the reads overlap all the arithmetic.
          const std::int64_t ahead = first_ahead + ((k * share) >> 8);
          __builtin_prefetch(batch.a + (ahead * batch.a_strides.column), 0, 2);
          __builtin_prefetch(b + (ahead * batch.b_strides.row), 0, 2);
        }
        std::array<Vector, Vectors> of_b;
        if constexpr (Vectors == 2) Lanes::load(of_b.front(), b + (k * batch.b_strides.row));
        Lanes::load(of_b.back(), b + (k * batch.b_strides.row) + last, last_bytes);
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          Vector of_a;
          Lanes::broadcast(of_a, a + (row * batch.a_strides.row) + (k * batch.a_strides.column));
#pragma GCC unroll 2
          for (int v = 0; v < Vectors; ++v) Lanes::multiply_add(sums[row][v], of_a, of_b[v]);
        }
      }
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        std::byte* const c = batch.c + (matrix * batch.c_strides.batch) +
                             ((first_row + row) * batch.c_strides.row) + (column * word_bytes);
        if constexpr (Vectors == 2) Lanes::store(sums[row].front(), c);
        last_bytes == Lanes::bytes ? Lanes::store(sums[row].back(), c + last)
                                   : Lanes::store(sums[row].back(), c + last, last_bytes);
      }
    }
  }
};

/// Element by element, for matrices too tiny to repay packing.
template <class T>
void multiply_complex(const SmallBatch& given) {
  const SmallBatch batch = given;
  for (std::int64_t matrix = 0; matrix < batch.count; ++matrix) {
    const std::byte* const b = batch.b + (matrix * batch.b_strides.batch);
    for (std::int64_t row = 0; row < batch.m; ++row) {
      const std::byte* const a =
          batch.a + (matrix * batch.a_strides.batch) + (row * batch.a_strides.row);
      T* const c = reinterpret_cast<T*>(batch.c + (matrix * batch.c_strides.batch) +
                                        (row * batch.c_strides.row));
      for (std::int64_t column = 0; column < batch.n; ++column) {
        const std::byte* const line = b + (column * batch.b_strides.column);
        T sum{};
        for (std::int64_t k = 0; k < batch.k; ++k) {
          sum += times(*reinterpret_cast<const T*>(a + (k * batch.a_strides.column)),
                       *reinterpret_cast<const T*>(line + (k * batch.b_strides.row)));
        }
        c[column] = sum;
      }
    }
  }
}

}  // namespace

MultiplySmall small_kernel_for(DType accumulator, std::int64_t n) {
  if (accumulator == DType::c64) return multiply_complex<std::complex<float>>;
  if (accumulator == DType::c128) return multiply_complex<std::complex<double>>;
  const bool is_f32 = accumulator == DType::f32;
  if (n > (is_f32 ? Avx2F32::count : Avx2F64::count) && has(InstructionSet::avx512)) {
    return is_f32 ? VectorSmallBatch<Avx512F32>::multiply : VectorSmallBatch<Avx512F64>::multiply;
  }
  if (!has(InstructionSet::avx2)) return nullptr;
  return is_f32 ? VectorSmallBatch<Avx2F32>::multiply : VectorSmallBatch<Avx2F64>::multiply;
}

}  // namespace gemmet::detail::cpu

#else

namespace gemmet::detail::cpu {

MultiplySmall small_kernel_for(DType /*accumulator*/, std::int64_t /*n*/) { return nullptr; }

}  // namespace gemmet::detail::cpu

#endif
