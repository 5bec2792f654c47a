#include "backends/cpu/gemm/kernels/gemv_kernels.hpp"

#ifdef __x86_64__

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/kernels/transposing_gemv.hpp"
#include "backends/cpu/gemm/kernels/widening.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// `MostRows` rows of A meet each load of B. More take further passes over what is then in L1.
template <class Lanes, DType Input, int MostRows>
class VectorGemv {
 public:
  static GemvKernels described(std::string_view name) {
    GemvKernels kernels{name, Lanes::element, by_dot_products, by_axpys, nullptr};
    if constexpr (group == 1) kernels.by_transposes = TransposingGemv<Lanes, Input>::multiply;
    return kernels;
  }

 private:
  using Sum = typename Lanes::Sum;
  using Vector = typename Lanes::Vector;
  using Load = Widening<Lanes, Input>;
  static constexpr std::int64_t group = group_of(Lanes::element);
  static constexpr std::int64_t word_bytes = sizeof(Sum);
  /// The lines of B that are read side by side.
  static constexpr int streams = 4;
  /// How far ahead each is prefetched. The hardware's prefetcher stops at the end of a page.
  static constexpr std::int64_t prefetch_bytes = 1024;

  /// Dot products with several rows are soon bound by arithmetic, so their tile takes all the
  /// registers. Integers need one to spare.
  static constexpr int tile_rows = std::is_integral_v<Sum> ? MostRows : MostRows + 2;
  static constexpr int tile_streams = tile_rows == 4 && Lanes::bytes == 32 ? 3 : streams;

  template <int Rows, int Streams>
  using Sums = std::array<std::array<Vector, Streams>, Rows>;
  template <int Streams>
  using Lines = std::array<const std::byte*, Streams>;

  template <int Rows, int Streams>
  GEMMET_INLINE static void add_vector(Sums<Rows, Streams>& sums, const std::byte* a,
                                       std::int64_t a_stride, const Lines<Streams>& lines,
                                       std::int64_t at) {
    std::array<Vector, Streams> of_b;
#pragma GCC unroll 4
    for (int line = 0; line < Streams; ++line) Load::along(of_b[line], lines[line] + at);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      Vector of_a;
      Lanes::load(of_a, a + (row * a_stride));
#pragma GCC unroll 4
      for (int line = 0; line < Streams; ++line) {
        // With an element of the array as the assembly's operand, GCC keeps them all in memory.
        Vector sum = sums[row][line];
        Lanes::multiply_add(sum, of_a, of_b[line]);
        sums[row][line] = sum;
      }
    }
  }

  /// One column from each of `Streams` parts, so that each stream runs on through a dense B. Those
  /// past the last column repeat it.
  template <int Rows, int Streams>
  GEMMET_INLINE static void dot_products(const GemvBlock* block, std::int64_t row,
                                         std::int64_t column) {
    constexpr std::int64_t step = Lanes::count * group * Load::element_bytes;
    const std::int64_t bytes = block->k * Load::element_bytes;
    const std::int64_t a_stride = block->a_stride;
    const std::byte* a = block->a + (row * a_stride);
    const std::int64_t spacing = divide_up<std::int64_t>(block->columns, Streams);
    Lines<Streams> lines;
    Sums<Rows, Streams> sums;
#pragma GCC unroll 4
    for (int line = 0; line < Streams; ++line) {
      lines[line] =
          block->b + (std::min(column + (line * spacing), block->columns - 1) * block->b_stride);
#pragma GCC unroll 6
      for (int own = 0; own < Rows; ++own) sums[own][line] = Vector{};
    }
    // Near its end, a line prefetches the start of the one that will take its place. Where there
    // are several passes, each prefetches its share of that one, so that memory is never idle.
    const bool is_only_pass = Rows == 1 || block->rows == Rows;
    const std::int64_t pace = is_only_pass ? cache_line : divide_up(Rows * cache_line, block->rows);
    std::int64_t lead =
        is_only_pass ? std::min(prefetch_bytes, bytes) : bytes + (bytes * row / block->rows);
    const std::int64_t jump = block->b_stride - bytes;
    std::int64_t at = 0;
    for (; at + cache_line <= bytes; at += cache_line, lead += pace) {
      const std::int64_t ahead = lead + (lead < bytes ? 0 : jump);
#pragma GCC unroll 4
      for (int line = 0; line < Streams; ++line) __builtin_prefetch(lines[line] + ahead);
#pragma GCC unroll 4
      for (std::int64_t part = 0; part < cache_line; part += step, a += Lanes::bytes) {
        add_vector<Rows, Streams>(sums, a, a_stride, lines, at + part);
      }
    }
#pragma GCC unroll 1
    for (; at + step <= bytes; at += step, a += Lanes::bytes) {
      add_vector<Rows, Streams>(sums, a, a_stride, lines, at);
    }
    if (at < bytes) {
      std::array<std::array<std::byte, step>, Streams> rest{};
#pragma GCC unroll 4
      for (int line = 0; line < Streams; ++line) {
        copy_short(lines[line] + at, bytes - at, rest[line]);
        lines[line] = rest[line].data();
      }
      add_vector<Rows, Streams>(sums, a, a_stride, lines, 0);
    }
#pragma GCC unroll 6
    for (int own = 0; own < Rows; ++own) {
      Sum* const c = reinterpret_cast<Sum*>(block->c + ((row + own) * block->c_stride)) + column;
#pragma GCC unroll 4
      for (int line = 0; line < Streams; ++line) {
        c[line * spacing] = sum_of_lanes<Sum, Lanes::bytes>(sums[own][line]);
      }
    }
  }

  GEMMET_INLINE static void all_dot_products(const GemvBlock* given) {
    const GemvBlock block = *given;
    for (std::int64_t column = 0; column * streams < block.columns; ++column) {
      dot_products<1, streams>(&block, 0, column);
    }
  }

  /// With one row and one column, the streams are successive vectors of that column.
  GEMMET_INLINE static void one_dot_product(const GemvBlock* given) {
    constexpr std::int64_t step = Lanes::count * group;
    GemvBlock rest = *given;
    std::array<Vector, streams> sums{};
    for (; rest.k >= streams * step; rest.k -= streams * step) {
#pragma GCC unroll 4
      for (int line = 0; line < streams; ++line) {
        Vector of_a;
        Vector of_b;
        Lanes::load(of_a, rest.a);
        Load::along(of_b, rest.b);
        Lanes::multiply_add(sums[line], of_a, of_b);
        rest.a += Lanes::bytes;
        rest.b += step * Load::element_bytes;
      }
    }
    const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    dot_products<1, streams>(&rest, 0, 0);
    *reinterpret_cast<Sum*>(rest.c) += sum_of_lanes<Sum, Lanes::bytes>(sum);
  }

  /// Fewer bytes than fill `padded`, with no call that would spill the accumulators.
  template <std::size_t Size>
  GEMMET_INLINE static void copy_short(const std::byte* from, std::int64_t bytes,
                                       std::array<std::byte, Size>& padded) {
    std::byte* to = padded.data();
#pragma GCC unroll 6
    for (std::int64_t size = Size / 2; size >= Load::element_bytes; size /= 2) {
      if ((bytes & size) == 0) continue;
      std::memcpy(to, from, size);
      from += size;
      to += size;
    }
  }

  template <int Rows, int Words>
  GEMMET_INLINE static void add_columns(const std::array<std::array<Vector, Words>, Rows>& of_a,
                                        const std::array<const std::byte*, Words * group>& lines,
                                        std::int64_t at, std::byte* c, std::int64_t c_stride) {
    std::array<Vector, Rows> sums;
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) Lanes::load(sums[row], c + (row * c_stride));
#pragma GCC unroll 8
    for (int word = 0; word < Words; ++word) {
      Vector of_b;
      if constexpr (group == 1) {
        Load::along(of_b, lines[word] + at);
      } else {
        Load::across(of_b, lines[2 * word] + at, lines[(2 * word) + 1] + at);
      }
#pragma GCC unroll 4
      for (int row = 0; row < Rows; ++row) Lanes::multiply_add(sums[row], of_a[row][word], of_b);
    }
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) Lanes::store(sums[row], c + (row * c_stride));
  }

  /// Adds `Words` words of k to all columns. A row past the last repeats it, under a padding of 0,
  /// which happens only with integers.
  template <int Rows, int Words>
  GEMMET_INLINE static void axpys(const GemvBlock* block, std::int64_t row, std::int64_t word) {
    constexpr std::int64_t step = Lanes::count * Load::element_bytes;
    constexpr int count = Words * group;
    const int swap = Words > 1 && block->swaps_pairs ? 1 : 0;
    std::array<std::array<Vector, Words>, Rows> of_a;
#pragma GCC unroll 4
    for (int own = 0; own < Rows; ++own) {
#pragma GCC unroll 8
      for (int at = 0; at < Words; ++at) {
        Lanes::broadcast(of_a[own][at], block->a + ((row + own) * block->a_stride) +
                                            ((word + (at ^ swap)) * word_bytes));
      }
    }
    std::array<const std::byte*, count> lines;
#pragma GCC unroll 8
    for (int line = 0; line < count; ++line) {
      lines[line] =
          block->b + (std::min((word * group) + (line ^ swap), block->k - 1) * block->b_stride);
    }
    const std::int64_t bytes = block->columns * Load::element_bytes;
    const std::int64_t c_stride = block->c_stride;
    std::byte* c = block->c + (row * c_stride);
    const std::int64_t lead = std::min(prefetch_bytes, bytes);
    const std::int64_t jump = (count * block->b_stride) - bytes;
    std::int64_t at = 0;
    for (; at + cache_line <= bytes; at += cache_line) {
      const std::int64_t ahead = at + lead + (at + lead < bytes ? 0 : jump);
#pragma GCC unroll 8
      for (int line = 0; line < count; ++line) __builtin_prefetch(lines[line] + ahead);
#pragma GCC unroll 2
      for (std::int64_t part = 0; part < cache_line; part += step, c += Lanes::bytes) {
        add_columns<Rows, Words>(of_a, lines, at + part, c, c_stride);
      }
    }
#pragma GCC unroll 1
    for (; at + step <= bytes; at += step, c += Lanes::bytes) {
      add_columns<Rows, Words>(of_a, lines, at, c, c_stride);
    }
    if (at == bytes) return;
    std::array<std::array<std::byte, step>, count> rest{};
#pragma GCC unroll 8
    for (int line = 0; line < count; ++line) {
      copy_short(lines[line] + at, bytes - at, rest[line]);
      lines[line] = rest[line].data();
    }
    add_columns<Rows, Words>(of_a, lines, 0, c, c_stride);
  }

  using Pass = void (*)(const GemvBlock*, std::int64_t, std::int64_t);
  template <std::size_t Most>
  using Passes = std::array<Pass, Most>;

  /// Takes the rows of A in passes of nearly equal size.
  template <std::size_t Most>
  static void over_rows(const Passes<Most>& passes, const GemvBlock& block, std::int64_t at) {
    for (std::int64_t row = 0, left = divide_up<std::int64_t>(block.rows, Most); left > 0; --left) {
      const std::int64_t rows = left == 1 ? block.rows - row : divide_up(block.rows - row, left);
      passes[rows - 1](&block, row, at);
      row += rows;
    }
  }

  template <int... Index>
  static constexpr Passes<tile_rows> dot_passes(std::integer_sequence<int, Index...> /*all*/) {
    return {Lanes::template compiled<dot_products<Index + 1, tile_streams>>...};
  }
  template <int Words, int... Index>
  static constexpr Passes<MostRows> axpy_passes(std::integer_sequence<int, Index...> /*all*/) {
    return {Lanes::template compiled<axpys<Index + 1, Words>>...};
  }

  static void by_dot_products(const GemvBlock& block) {
    static constexpr auto passes = dot_passes(std::make_integer_sequence<int, tile_rows>{});
    if (block.rows == 1 && block.columns == 1) {
      return Lanes::template compiled<one_dot_product>(&block);
    }
    // With one row and a short k, a call for every four columns would show.
    if (block.rows == 1) return Lanes::template compiled<all_dot_products>(&block);
    for (std::int64_t column = 0; column * tile_streams < block.columns; ++column) {
      over_rows(passes, block, column);
    }
  }

  static void by_axpys(const GemvBlock& block) {
    static constexpr auto many = axpy_passes<streams>(std::make_integer_sequence<int, MostRows>{});
    static constexpr auto one = axpy_passes<1>(std::make_integer_sequence<int, MostRows>{});
    for (std::int64_t row = 0; row < block.rows; ++row) {
      std::memset(block.c + (row * block.c_stride), 0,
                  round_up(block.columns * word_bytes, cache_line));
    }
    const std::int64_t words = divide_up(block.k, group);
    std::int64_t word = 0;
    for (; word + streams <= words; word += streams) over_rows(many, block, word);
    for (; word < words; ++word) {
      over_rows(one, block, block.swaps_pairs ? std::min(word ^ 1, words - 1) : word);
    }
  }
};

template <class F32, class F64, class I16, int MostRows>
void add_gemv_kernels(std::vector<GemvKernels>& kernels, DType dtype, std::string_view name) {
  using enum DType;
  if (!has(F32::needs)) return;
  if (dtype == f32) kernels.push_back(VectorGemv<F32, f32, MostRows>::described(name));
  if (dtype == f16) kernels.push_back(VectorGemv<F32, f16, MostRows>::described(name));
  if (dtype == bf16) kernels.push_back(VectorGemv<F32, bf16, MostRows>::described(name));
  if (dtype == f64) kernels.push_back(VectorGemv<F64, f64, MostRows>::described(name));
  if (dtype == i8) kernels.push_back(VectorGemv<I16, i8, MostRows>::described(name));
}

}  // namespace

std::vector<GemvKernels> gemv_kernels_for(DType dtype) {
  std::vector<GemvKernels> kernels;
  add_gemv_kernels<Avx512F32, Avx512F64, Avx512I16, 4>(kernels, dtype, "avx512");
  add_gemv_kernels<Avx2F32, Avx2F64, Avx2I16, 2>(kernels, dtype, "avx2");
  return kernels;
}

}  // namespace gemmet::detail::cpu

#else

namespace gemmet::detail::cpu {

std::vector<GemvKernels> gemv_kernels_for(DType /*dtype*/) { return {}; }

}  // namespace gemmet::detail::cpu

#endif
