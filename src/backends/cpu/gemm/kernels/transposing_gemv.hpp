#pragma once

// A few rows by a K-major B, in the microkernels' order. Squares of B are transposed in registers,
// so that a lane is an output, and no sum crosses lanes.

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/kernels/gemv_kernels.hpp"
#include "backends/cpu/gemm/kernels/widening.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {

template <class Lanes, DType Input>
class TransposingGemv {
 public:
  static void multiply(const GemvBlock& block) {
    if (block.swaps_pairs) return Lanes::template compiled<add_runs<per_word == 2>>(&block);
    Lanes::template compiled<add_runs<false>>(&block);
  }

 private:
  using Vector = typename Lanes::Vector;
  using Load = Widening<Lanes, Input>;
  static constexpr int side = Lanes::count;
  /// bf16 is transposed in pairs and widened afterwards, which halves the shuffles.
  static constexpr int per_word = Input == DType::bf16 ? 2 : 1;
  static constexpr std::int64_t word_bytes = sizeof(typename Lanes::Sum);
  static constexpr std::int64_t square_k = Lanes::count * per_word;
  static constexpr std::int64_t square_bytes = square_k * Load::element_bytes;
  using Square = std::array<Vector, side>;

  /// Exchanges the blocks of `Apart` lanes that lie off the diagonal, and then all smaller ones.
  template <int Apart, int... Lane>
  GEMMET_INLINE static void transpose(Square& square, std::integer_sequence<int, Lane...> all) {
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) {
      if ((i & Apart) != 0) continue;
      const Vector x = square[i];
      const Vector y = square[i + Apart];
      square[i] =
          __builtin_shufflevector(x, y, ((Lane & Apart) != 0 ? side + Lane - Apart : Lane)...);
      square[i + Apart] =
          __builtin_shufflevector(x, y, ((Lane & Apart) != 0 ? side + Lane : Lane + Apart)...);
    }
    if constexpr (Apart > 1) transpose<Apart / 2>(square, all);
  }

  /// The rows' chains are interleaved, which hides an FMA's latency.
  template <bool Swaps, int Rows>
  GEMMET_INLINE static void add_rows(const Square& square, const std::byte* a,
                                     std::int64_t a_stride, Vector* sums) {
    using Pairs = typename VectorOf<std::uint32_t, Lanes::bytes>::Type;
    std::array<Vector, Rows> own;
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) own[row] = sums[row];
#pragma GCC unroll 32
    for (int step = 0; step < square_k; ++step) {
      const int k = Swaps ? step ^ 1 : step;
      Vector of_b = square[k / per_word];
      if constexpr (per_word == 2) {
        of_b = Vector(k % 2 != 0 ? Pairs(of_b) & 0xffff0000U : Pairs(of_b) << 16U);
      }
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) {
        Vector of_a;
        Vector sum = own[row];
        Lanes::broadcast(of_a, a + (row * a_stride) + (k * word_bytes));
        Lanes::multiply_add(sum, of_a, of_b);
        own[row] = sum;
      }
    }
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) sums[row] = own[row];
  }

  template <bool Swaps>
  GEMMET_INLINE static void add_square(const GemvBlock& block, const std::byte* a,
                                       const std::byte* b, std::int64_t b_stride, Vector* sums) {
    Square square;
#pragma GCC unroll 16
    for (int line = 0; line < side; ++line, b += b_stride) {
      // Stepping one pointer keeps GCC from holding an offset for each line, in spilled registers.
      asm("" : "+r"(b));
      per_word == 2 ? Lanes::load(square[line], b) : Load::along(square[line], b);
    }
    transpose<side / 2>(square, std::make_integer_sequence<int, side>{});
    std::int64_t left = block.rows;
    for (; left >= 4; left -= 4, a += 4 * block.a_stride, sums += 4) {
      add_rows<Swaps, 4>(square, a, block.a_stride, sums);
    }
    if (left == 3) add_rows<Swaps, 3>(square, a, block.a_stride, sums);
    if (left == 2) add_rows<Swaps, 2>(square, a, block.a_stride, sums);
    if (left == 1) add_rows<Swaps, 1>(square, a, block.a_stride, sums);
  }

  [[gnu::noinline]] static void pad(const std::byte* from, std::int64_t stride, std::int64_t lines,
                                    std::int64_t k, std::byte* square) {
    std::memset(square, 0, side * square_bytes);
    for (std::int64_t line = 0; line < lines; ++line) {
      std::memcpy(square + (line * square_bytes), from + (line * stride), k * Load::element_bytes);
    }
  }

  /// A square's worth of the next columns. Memory is fastest with a few streams, so each takes two
  /// lines in turn.
  GEMMET_INLINE static void prefetch(const std::byte* next, std::int64_t stride,
                                     std::int64_t line_bytes, std::int64_t& fetched) {
    next += fetched < line_bytes ? fetched : fetched - line_bytes + stride;
    fetched += 2 * square_bytes;
#pragma GCC unroll 8
    for (int line = 0; line < side; line += 2, next += 2 * stride) {
      __builtin_prefetch(next, 0, 2);
      if (square_bytes == cache_line) __builtin_prefetch(next + cache_line, 0, 2);
    }
  }

  /// Two runs go side by side, as one chain of FMAs would leave the processor waiting.
  template <bool Swaps>
  GEMMET_INLINE static void add_runs(const GemvBlock* given) {
    const GemvBlock block = *given;
    constexpr std::int64_t run = ordered_run_words * (Swaps ? 2 : 1);
    const std::int64_t line_bytes = block.k * Load::element_bytes;
    for (std::int64_t column = 0; column < block.columns; column += side) {
      const std::int64_t lines = std::min<std::int64_t>(side, block.columns - column);
      const std::byte* const b = block.b + (column * block.b_stride);
      std::int64_t fetched = 0;
      for (std::int64_t first = 0; first < block.k; first += 2 * run) {
        Vector sums[2][most_transposed_rows];
        for (std::int64_t row = 0; row < block.rows; ++row) sums[0][row] = sums[1][row] = Vector{};
        for (std::int64_t step = 0; step < 2 * std::min(run, block.k - first); step += square_k) {
          const std::int64_t chain = step / square_k % 2;
          const std::int64_t k = first + (chain * run) + (step / (2 * square_k) * square_k);
          if (k >= block.k) continue;
          prefetch(b + (side * block.b_stride), block.b_stride, line_bytes, fetched);
          const std::byte* from = b + (k * Load::element_bytes);
          std::int64_t stride = block.b_stride;
          std::array<std::byte, side * square_bytes> edge;
          if (lines < side || k + square_k > block.k) [[unlikely]] {
            pad(from, stride, lines, std::min(square_k, block.k - k), edge.data());
            from = edge.data();
            stride = square_bytes;
          }
          add_square<Swaps>(block, block.a + (k * word_bytes), from, stride, sums[chain]);
        }
        for (std::int64_t row = 0; row < block.rows; ++row) {
          std::byte* const c = block.c + (row * block.c_stride) + (column * word_bytes);
          Vector total;
          Lanes::load(total, c);
          Lanes::store((total + sums[0][row]) + sums[1][row], c);
        }
      }
    }
  }
};

}  // namespace gemmet::detail::cpu
