#include "backends/cpu/gemm/kernels/code_kernels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <gemmet/float16.hpp>

#include "core/integers.hpp"

#ifdef __x86_64__
#include "backends/cpu/gemm/kernels/code_readers.hpp"
#endif

namespace gemmet::detail::cpu {
namespace {

float real_at(const std::byte* first, DType dtype, std::int64_t index) {
  if (dtype == DType::f32) return reinterpret_cast<const float*>(first)[index];
  if (dtype == DType::f16) return reinterpret_cast<const Float16*>(first)[index];
  return reinterpret_cast<const BFloat16*>(first)[index];
}

#ifdef __x86_64__

template <class Lanes, int Bits, int MostRows>
class VectorCodes {
 public:
  template <Decoding How>
  static CodeKernels described(std::int64_t few_rows) {
    return {few_rows,
            multiply<Reader<How>, MostRows>,
            Lanes::template compiled<unpack<How>>,
            multiply<Reader<How == Decoding::integer_zeros ? Decoding::factored
                                                           : Decoding::factored_real_zeros>,
                     1>,
            pair_kernel(),
            Lanes::template compiled<unpack<Decoding::factored>>,
            Lanes::template compiled<add_scaled>};
  }

 private:
  using Vector = typename Lanes::Vector;
  template <Decoding How>
  using Reader = CodeReader<Lanes, Bits, How>;
  static constexpr int per_word = 32 / Bits;
  static constexpr int per_tile = packed_tile / Lanes::count;

  static decltype(CodeKernels::multiply_pairs) pair_kernel() {
    if constexpr (Bits == 4 && per_tile == 1) {
      if (has(InstructionSet::avx512_bf16)) return multiply_pairs;
    }
    return nullptr;
  }

  static void multiply_pairs(const CodeBlock& block, const CodeRows& rows) {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      PairReader::pair_places(rows.a + (row * rows.a_stride), block.places);
    }
    multiply<PairReader, MostRows>(block, rows);
  }

  /// The vectors that are read side by side: as many as hide an FMA's latency and fit registers.
  static constexpr int vectors_for(int rows) { return per_tile == 1 && rows <= 2 ? 4 : 2; }

  template <int Rows, int Vectors>
  using Sums = std::array<std::array<Vector, Vectors>, Rows>;

  template <int Rows, int Vectors>
  GEMMET_INLINE static void clear(Sums<Rows, Vectors>& sums) {
#pragma GCC unroll 16
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Vector{};
  }

  /// One factored row has a second chain of sums, for the odd places.
  template <class Read, int Rows, int Chains, int Vectors>
  GEMMET_INLINE static void add_word(Sums<Chains, Vectors>& sums,
                                     std::array<Read, Vectors>& readers, std::int64_t word,
                                     const std::byte* a, std::int64_t a_stride) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) readers[v].load_word(word);
#pragma GCC unroll 8
    for (int place = 0; place < Read::steps; ++place) {
      std::array<Vector, Vectors> weights;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) readers[v].decode(weights[v], place);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const int chain = Chains == Rows ? row : place % 2;
        Vector of_a;
        Lanes::broadcast(of_a, a + (row * a_stride) + (4 * ((word * Read::steps) + place)));
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          Vector sum = sums[chain][v];  // A copy, which stays in a register.
          Read::Product::multiply_add(sum, of_a, weights[v]);
          sums[chain][v] = sum;
        }
      }
    }
  }

  /// Tiles that lie `spacing` apart, so that each stream runs on into the next pass's.
  template <class Read, int Rows>
  GEMMET_INLINE static void multiply_tiles(const CodeBlock* given, const CodeRows* rows,
                                           std::int64_t tile, std::int64_t spacing) {
    constexpr int vectors = vectors_for(Rows);
    constexpr bool is_factored = Read::is_factored;
    constexpr int chains = is_factored && Rows == 1 ? 2 : Rows;
    const CodeBlock block = *given;
    const std::int64_t end = round_up<std::int64_t>(block.columns, packed_tile);
    const auto column_of = [&](int v) {
      return ((tile + (v / per_tile * spacing)) * packed_tile) + (v % per_tile * Lanes::count);
    };
    std::array<Read, vectors> readers{};
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      readers[v].start(block, block.column + std::min(column_of(v), end - Lanes::count));
    }
    Sums<Rows, vectors> totals;
    Sums<chains, vectors> sums;
    clear<Rows, vectors>(totals);
    clear<chains, vectors>(sums);
    const std::byte* const a = rows->a;
    const std::int64_t a_stride = rows->a_stride;
    constexpr std::int64_t run = ordered_run_words / per_word;
    const std::int64_t words = divide_up<std::int64_t>(block.places, per_word);
    for (std::int64_t word = 0, group = 0, group_end = 0; word < words;) {
      if (word == group_end) {
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) readers[v].enter_group(block.format, group);
        ++group;
        group_end += block.format.group / per_word;
      }
      const std::int64_t stop = std::min({words, group_end, (word | (run - 1)) + 1});
#pragma GCC unroll 1
      for (; word < stop; ++word) {
        add_word<Read, Rows, chains, vectors>(sums, readers, word, a, a_stride);
      }
      if (!is_factored && word % run != 0 && word < words) continue;
#pragma GCC unroll 16
      for (int i = 0; i < Rows * vectors; ++i) {
        const int v = i % vectors;
        Vector sum = sums[i / vectors][v];
        if constexpr (chains > Rows) sum += sums[1][v];
        if constexpr (is_factored) sum *= readers[v].scale;
        totals[i / vectors][v] += sum;
      }
      clear<chains, vectors>(sums);
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows * vectors; ++i) {
      const std::int64_t column = column_of(i % vectors);
      if (column >= end) continue;
      Lanes::store(totals[i / vectors][i % vectors],
                   rows->c + (i / vectors * rows->c_stride) + (4 * column));
    }
  }

  /// Takes the rows in passes of nearly equal size, over tiles that are then in the cache.
  template <class Read, int Most>
  static void multiply(const CodeBlock& block, const CodeRows& rows) {
    using Pass = void (*)(const CodeBlock*, const CodeRows*, std::int64_t, std::int64_t);
    static constexpr auto passes = []<int... Index>(std::integer_sequence<int, Index...> /*all*/) {
      return std::array<Pass, Most>{
          Read::Product::template compiled<multiply_tiles<Read, Index + 1>>...};
    }(std::make_integer_sequence<int, Most>{});
    // Where there are several passes, all have the same number of vectors.
    const std::int64_t streams = vectors_for(rows.count <= 2 ? 1 : MostRows) / per_tile;
    const std::int64_t spacing = divide_up(block.columns, streams * packed_tile);
    for (std::int64_t tile = 0; tile < spacing; ++tile) {
      CodeRows rest = rows;
      for (std::int64_t left = divide_up<std::int64_t>(rows.count, Most); left > 0; --left) {
        const std::int64_t count = divide_up(rest.count, left);
        passes[count - 1](&block, &rest, tile, spacing);
        rest.count -= count;
        rest.a += count * rest.a_stride;
        rest.c += count * rest.c_stride;
      }
    }
  }

  /// Factored weights are stored as pairs of bf16, and fill the last cache line of k for AMX.
  template <Decoding How>
  GEMMET_INLINE static void unpack(const CodeBlock* given, CodePanel panel) {
    using Words = typename Reader<How>::Words;
    const CodeBlock block = *given;
    const std::int64_t row_bytes = panel.row_bytes;
    const std::int64_t places = round_up<std::int64_t>(block.places, packed_group_step);
    const std::int64_t end = (block.place + places) / per_word;
    for (std::int64_t column = 0; column < block.columns; column += Lanes::count) {
      Reader<How> reader;
      reader.start(block, block.column + column);
      std::byte* to = panel.first + (4 * column);
      std::byte* scales = panel.scales + (4 * column);
      std::int64_t group = block.place / block.format.group;
      for (std::int64_t word = block.place / per_word; word < end; scales += row_bytes) {
        reader.enter_group(block.format, group++);
        Lanes::store(reader.scale, scales);
        for (const std::int64_t stop = std::min(end, group * block.format.group / per_word);
             word < stop; ++word) {
          reader.load_word(word);
#pragma GCC unroll 4
          for (int place = 0; place < per_word; place += 2, to += row_bytes) {
            Vector even;
            Vector odd;
            reader.decode(even, place);
            reader.decode(odd, place + 1);
            if constexpr (How == Decoding::factored) {
              Lanes::store(Vector((Words(even) >> 16U) | Words(odd)), to);
            } else {
              Lanes::store(even, to);
              Lanes::store(odd, to += row_bytes);
            }
          }
        }
      }
    }
  }

  GEMMET_INLINE static void add_scaled(const CodeRows* given, const std::byte* scales,
                                       std::int64_t columns) {
    const CodeRows rows = *given;
    for (std::int64_t at = 0; at < 4 * columns; at += Lanes::bytes) {
      Vector scale;
      Lanes::load(scale, scales + at);
      for (std::int64_t row = 0; row < rows.count; ++row) {
        std::byte* const c = rows.c + (row * rows.c_stride) + at;
        Vector sum;
        Vector total;
        Lanes::load(sum, rows.a + (row * rows.a_stride) + at);
        Lanes::load(total, c);
        Lanes::multiply_add(total, sum, scale);
        Lanes::store(total, c);
      }
    }
  }
};

template <class Lanes, int MostRows>
CodeKernels kernels_on(const PackedFormat& format, std::int64_t few_rows) {
  const auto with = [&]<class Codes>(Codes) {
    if (has_integer_zeros(format)) {
      return Codes::template described<Decoding::integer_zeros>(few_rows);
    }
    return Codes::template described<Decoding::real_zeros>(few_rows);
  };
  return format.bits == 4 ? with(VectorCodes<Lanes, 4, MostRows>{})
                          : with(VectorCodes<Lanes, 8, MostRows>{});
}

#endif

}  // namespace

CodeKernels code_kernels_for([[maybe_unused]] InstructionSet set,
                             [[maybe_unused]] const PackedFormat& format) {
#ifdef __x86_64__
  return set == InstructionSet::avx2 ? kernels_on<Avx2F32, 4>(format, 4)
                                     : kernels_on<Avx512F32, 6>(format, 18);
#else
  return {};
#endif
}

void unpack_column(const CodeBlock& block, float* weights) {
  const PackedFormat& format = block.format;
  const auto lane = static_cast<int>(block.column % packed_tile);
  const std::byte* const codes = codes_of(block, block.column);
  const std::byte* const records = records_of(block, block.column);
  const std::int64_t end = block.place + block.places;
  for (std::int64_t place = block.place; place < end;) {
    const std::int64_t group = place / format.group;
    const std::byte* const record = records + (group * format.record_bytes());
    const std::byte* const zeros = record + (std::int64_t{packed_tile} * format.scale_bytes());
    const float scale = real_at(record, format.scale_dtype, lane);
    auto zero = static_cast<float>(1 << (format.bits - 1));
    if (format.zeros == Zeros::codes) zero = std::to_integer<std::uint8_t>(zeros[lane]);
    if (!has_integer_zeros(format)) zero = real_at(zeros, format.scale_dtype, lane);
    for (; place < std::min(end, (group + 1) * format.group); ++place) {
      const int bit = format.bit_of(lane, static_cast<int>(place % packed_block));
      const std::byte byte = codes[(place / packed_block * format.unit_bytes()) + (bit / 8)];
      const auto code =
          static_cast<float>(std::to_integer<int>(byte >> (bit % 8)) & ((1 << format.bits) - 1));
      *weights++ =
          format.zeros == Zeros::offsets ? std::fma(code, scale, zero) : (code - zero) * scale;
    }
  }
}

}  // namespace gemmet::detail::cpu
