#pragma once

// The microkernel on vector registers. A tile of 6 rows by a panel stays in registers, and each
// word of A is broadcast against a row of the panel.

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/kernels/lanes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {

/// A panel is `Width` vectors wide.
template <class Lanes, int Width>
class VectorMicrokernel {
 public:
  static constexpr Microkernel described(std::string_view name, std::int64_t block_words,
                                         double rate, const Microkernel* unflushing = nullptr) {
    return {.name = name,
            .needs = Lanes::needs,
            .element = Lanes::element,
            .rows = most_rows,
            .columns = Width * Lanes::count,
            .column_multiple = Lanes::count,
            .block_words = block_words,
            .rate = rate,
            .multiply = multiply,
            .offsets_b = Lanes::offsets_b,
            .unflushing = unflushing};
  }

  /// The same on complex numbers of this kernel's reals.
  static constexpr Microkernel described_complex(std::string_view name, std::int64_t block_words,
                                                 double rate) {
    Microkernel kernel = described(name, block_words, rate);
    kernel.element = word_bytes == 4 ? KernelElement::c64 : KernelElement::c128;
    kernel.columns /= 2;
    kernel.column_multiple /= 2;
    kernel.multiply = [](const Strip& strip) {
      Strip of_reals = strip;
      of_reals.columns *= 2;
      of_reals.words *= 2;
      multiply(of_reals);
    };
    return kernel;
  }

 private:
  using Sum = typename Lanes::Sum;
  using Vector = typename Lanes::Vector;
  static constexpr int most_rows = 6;
  static constexpr std::int64_t word_bytes = sizeof(Sum);
  static constexpr std::int64_t panel_row_bytes = Width * Lanes::bytes;
  /// Blocked summation: rounding errors grow with the run of k that one register sums, and an f32
  /// result shows them. Between runs the tile is added to C, which L1 holds.
  static constexpr std::int64_t longest_run =
      Lanes::element == KernelElement::f32 ? 256 : INT64_MAX;

  template <int Rows, int Vectors>
  using Tile = std::array<std::array<Vector, Vectors>, Rows>;
  /// What each row's accumulators start from.
  using Seeds = std::array<Sum, most_rows>;

  template <int Rows, int Vectors>
  GEMMET_INLINE static void add_word(Tile<Rows, Vectors>& sums, const std::byte* a,
                                     std::int64_t a_stride, const std::byte* b) {
    std::array<Vector, Vectors> of_b;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      Lanes::load(of_b[v], b + (v * Lanes::bytes));
      // B streams from L2, which the hardware's prefetcher alone does not keep up with.
      if (v * Lanes::bytes % cache_line == 0) {
        __builtin_prefetch(b + (v * Lanes::bytes) + (8 * panel_row_bytes));
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      Vector of_a;
      Lanes::broadcast(of_a, a + (row * a_stride));
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) Lanes::multiply_add(sums[row][v], of_a, of_b[v]);
    }
  }

  GEMMET_INLINE static void store(Vector& sum, std::byte* c, std::int64_t bytes, bool accumulates) {
    if (accumulates) {
      Vector old;
      bytes == Lanes::bytes ? Lanes::load(old, c) : Lanes::load(old, c, bytes);
      sum += old;
    }
    bytes == Lanes::bytes ? Lanes::store(sum, c) : Lanes::store(sum, c, bytes);
  }

  /// One tile's run of k from word `first` on. Its last vector has `last_bytes` of C.
  template <int Rows, int Vectors>
  GEMMET_INLINE static void multiply_run(const Strip* strip, const Seeds* seeds, std::int64_t first,
                                         const std::byte* b, std::byte* c,
                                         std::int64_t last_bytes) {
    const std::int64_t a_stride = strip->a_stride;
    const std::int64_t c_stride = strip->c_stride;
    Tile<Rows, Vectors> sums;
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        sums[row][v] = Vector{};
        if constexpr (Lanes::offsets_b) {
          Lanes::broadcast(sums[row][v], reinterpret_cast<const std::byte*>(&(*seeds)[row]));
        }
        if (first > 0) continue;
        __builtin_prefetch(c + (row * c_stride) + (v * Lanes::bytes) + Lanes::bytes - 1, 1);
      }
    }
    const std::byte* a = strip->a + (first * word_bytes);
    b += first * panel_row_bytes;
    const std::byte* const end =
        b + (std::min(strip->words - first, longest_run) * panel_row_bytes);
    Prefetcher prefetcher = *strip->prefetcher;
    for (; end - b >= 4 * panel_row_bytes; a += 4 * word_bytes, b += 4 * panel_row_bytes) {
      prefetcher.hurries ? prefetcher.fetch_lines<4>() : prefetcher.fetch_line();
#pragma GCC unroll 4
      for (int step = 0; step < 4; ++step) {
        add_word<Rows, Vectors>(sums, a + (step * word_bytes), a_stride,
                                b + (step * panel_row_bytes));
      }
    }
    *strip->prefetcher = prefetcher;
#pragma GCC unroll 1
    for (; b != end; a += word_bytes, b += panel_row_bytes) {
      add_word<Rows, Vectors>(sums, a, a_stride, b);
    }
    const bool accumulates = strip->accumulates || first > 0;
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        store(sums[row][v], c + (row * c_stride) + (v * Lanes::bytes),
              v + 1 == Vectors ? last_bytes : Lanes::bytes, accumulates);
      }
    }
  }

  template <int Rows, int Vectors>
  GEMMET_INLINE static void multiply_tile(const Strip* strip, const Seeds* seeds,
                                          const std::byte* b, std::byte* c,
                                          std::int64_t last_bytes) {
    for (std::int64_t first = 0;; first += longest_run) {
      multiply_run<Rows, Vectors>(strip, seeds, first, b, c, last_bytes);
      if (longest_run == INT64_MAX || strip->words - first <= longest_run) break;
    }
  }

  /// The 128 that was added to B adds 128 times its sum to each row of A, which the seed takes off.
  GEMMET_INLINE static void cancel_offset(const Strip* strip, Seeds* seeds) {
    const Vector offsets = Vector{} + static_cast<Sum>(0x80808080U);
    const std::int64_t bytes = strip->words * word_bytes;
    for (std::int64_t row = 0; row < strip->rows; ++row) {
      Vector sum{};
      for (std::int64_t at = 0; at < bytes; at += Lanes::bytes) {
        Vector of_a;
        Lanes::load(of_a, strip->a + (row * strip->a_stride) + at,
                    std::min(bytes - at, Lanes::bytes));
        Lanes::multiply_add(sum, of_a, offsets);
      }
      (*seeds)[row] = -sum_of_lanes<Sum, Lanes::bytes>(sum);
    }
  }

  using MultiplyTile = void (*)(const Strip*, const Seeds*, const std::byte*, std::byte*,
                                std::int64_t);

  static void multiply(const Strip& strip) {
    static constexpr auto tiles = []<int... Index>(std::integer_sequence<int, Index...> /*all*/) {
      return std::array<MultiplyTile, sizeof...(Index)>{
          Lanes::template compiled<multiply_tile<(Index / Width) + 1, (Index % Width) + 1>>...};
    }(std::make_integer_sequence<int, most_rows * Width>{});
    Seeds seeds;
    if constexpr (Lanes::offsets_b) Lanes::template compiled<cancel_offset>(&strip, &seeds);
    const std::byte* b = strip.b;
    const std::int64_t row_bytes = strip.columns * word_bytes;
    for (std::int64_t at = 0; at < row_bytes; at += panel_row_bytes, b += strip.panel_stride) {
      const std::int64_t bytes = std::min(panel_row_bytes, row_bytes - at);
      const std::int64_t last = (bytes - 1) / Lanes::bytes;
      tiles[((strip.rows - 1) * Width) + last](&strip, &seeds, b, strip.c + at,
                                               bytes - (last * Lanes::bytes));
    }
  }
};

}  // namespace gemmet::detail::cpu
