#include "backends/cpu/gemm/kernels/shuffles.hpp"

#ifdef __x86_64__

#include <array>

#include "backends/cpu/gemm/kernels/widening.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Loading by halves crosses the lanes with no shuffle.
[[GEMMET_AVX2]] inline __m256i halves_at(const std::byte* low, const std::byte* high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(load_128(low)), load_128(high), 1);
}

[[GEMMET_AVX2]] inline void put(__m256i vector, std::byte* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), vector);
}

/// 16 bytes from each of the rows that fill a vector of the result: eight rows, or four.
template <std::int64_t WordBytes>
[[GEMMET_AVX2]] inline void transpose_piece(const std::byte* from, std::int64_t from_stride,
                                            std::byte* to, std::int64_t to_stride) {
  const std::byte* const high = from + (16 / WordBytes * from_stride);
  const __m256i row_0 = halves_at(from, high);
  const __m256i row_1 = halves_at(from + from_stride, high + from_stride);
  if constexpr (WordBytes == 8) {
    put(_mm256_unpacklo_epi64(row_0, row_1), to);
    put(_mm256_unpackhi_epi64(row_0, row_1), to + to_stride);
  } else {
    const __m256i row_2 = halves_at(from + (2 * from_stride), high + (2 * from_stride));
    const __m256i row_3 = halves_at(from + (3 * from_stride), high + (3 * from_stride));
    const __m256i low_01 = _mm256_unpacklo_epi32(row_0, row_1);
    const __m256i low_23 = _mm256_unpacklo_epi32(row_2, row_3);
    const __m256i high_01 = _mm256_unpackhi_epi32(row_0, row_1);
    const __m256i high_23 = _mm256_unpackhi_epi32(row_2, row_3);
    put(_mm256_unpacklo_epi64(low_01, low_23), to);
    put(_mm256_unpackhi_epi64(low_01, low_23), to + to_stride);
    put(_mm256_unpacklo_epi64(high_01, high_23), to + (2 * to_stride));
    put(_mm256_unpackhi_epi64(high_01, high_23), to + (3 * to_stride));
  }
}

template <std::int64_t WordBytes>
[[GEMMET_AVX2]] void transpose_squares(const std::byte* from, std::int64_t from_stride,
                                       std::int64_t rows, std::int64_t columns, std::byte* to,
                                       std::int64_t to_stride) {
  for (std::int64_t row = 0; row < rows; row += square_side) {
    for (std::int64_t column = 0; column < columns; column += 16 / WordBytes) {
      for (std::int64_t part = row; part < row + square_side; part += 32 / WordBytes) {
        transpose_piece<WordBytes>(from + (part * from_stride) + (column * WordBytes), from_stride,
                                   to + (column * to_stride) + (part * WordBytes), to_stride);
      }
    }
  }
}

// Each of these makes one cache line of words from `piece` bytes of `group` rows.

template <std::int64_t ElementBytes>
struct CopiedLine {
  static constexpr std::int64_t element_bytes = ElementBytes;
  static constexpr std::int64_t group = 1;
  static constexpr std::int64_t piece = 64;
  [[GEMMET_AVX2]] static void make(const std::byte* from, std::int64_t /*stride*/, std::byte* to) {
    put(load_256(from), to);
    put(load_256(from + 32), to + 32);
  }
};

template <DType Source>
struct WidenedLine {
  static constexpr std::int64_t element_bytes = 2;
  static constexpr std::int64_t group = 1;
  static constexpr std::int64_t piece = 32;
  [[GEMMET_AVX2]] static void make(const std::byte* from, std::int64_t /*stride*/, std::byte* to) {
    for (std::int64_t half = 0; half < 2; ++half) {
      Avx2F32::Vector words;
      Widening<Avx2F32, Source>::along(words, from + (16 * half));
      Avx2F32::store(words, to + (32 * half));
    }
  }
};

struct WidenedPairs {
  static constexpr std::int64_t element_bytes = 1;
  static constexpr std::int64_t group = 2;
  static constexpr std::int64_t piece = 16;
  [[GEMMET_AVX2]] static void make(const std::byte* from, std::int64_t stride, std::byte* to) {
    for (std::int64_t half = 0; half < 2; ++half) {
      Avx2I16::Vector words;
      Widening<Avx2I16, DType::i8>::across(words, from + (8 * half), from + stride + (8 * half));
      Avx2I16::store(words, to + (32 * half));
    }
  }
};

struct Pairs {
  static constexpr std::int64_t element_bytes = 2;
  static constexpr std::int64_t group = 2;
  static constexpr std::int64_t piece = 32;
  [[GEMMET_AVX2]] static void make(const std::byte* from, std::int64_t stride, std::byte* to) {
    // An unpack stays within a half, so the quarters are first put in the order 0, 2, 1, 3.
    const __m256i even = _mm256_permute4x64_epi64(load_256(from), 0xd8);
    const __m256i odd = _mm256_permute4x64_epi64(load_256(from + stride), 0xd8);
    put(_mm256_unpacklo_epi16(even, odd), to);
    put(_mm256_unpackhi_epi16(even, odd), to + 32);
  }
};

struct Quadruples {
  static constexpr std::int64_t element_bytes = 1;
  static constexpr std::int64_t group = 4;
  static constexpr std::int64_t piece = 16;
  [[GEMMET_AVX2]] static void make(const std::byte* from, std::int64_t stride, std::byte* to) {
    // The words go 0, 2 in the low half and 1, 3 in the high, for each of two rows.
    const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
    const __m256i even = _mm256_permutevar8x32_epi32(halves_at(from, from + (2 * stride)), order);
    const __m256i odd =
        _mm256_permutevar8x32_epi32(halves_at(from + stride, from + (3 * stride)), order);
    const __m256i first = _mm256_unpacklo_epi8(even, odd);
    const __m256i second = _mm256_unpackhi_epi8(even, odd);
    put(_mm256_unpacklo_epi16(first, second), to);
    put(_mm256_unpackhi_epi16(first, second), to + 32);
  }
};

template <class Line>
[[GEMMET_AVX2]] inline void make_lines(const std::byte* from, std::int64_t from_stride,
                                       std::byte* to, std::int64_t to_stride) {
#pragma GCC unroll 4
  for (std::int64_t word = 0; word < interleaved_words; ++word) {
    Line::make(from + (word * Line::group * from_stride), from_stride, to + (word * to_stride));
  }
}

template <class Line>
[[GEMMET_AVX2]] void interleave_as(const std::byte* from, std::int64_t from_stride,
                                   std::int64_t words, std::int64_t count, const Panels& to) {
  constexpr std::int64_t rows = interleaved_words * Line::group;
  const std::int64_t bytes = count * Line::element_bytes;
  const std::int64_t row_bytes = to.row_bytes;
  const std::int64_t stride = to.stride;
  // The rows' ends, which are always as long.
  std::array<std::byte, rows * Line::piece> ends{};
  for (std::int64_t word = 0; word < words; word += interleaved_words) {
    const std::byte* const source = from + (word * Line::group * from_stride);
    std::byte* const first = to.first + (word * row_bytes);
    std::int64_t panel = 0;
    std::int64_t within = 0;
    std::int64_t at = 0;
    for (; at + Line::piece <= bytes; at += Line::piece) {
      make_lines<Line>(source + at, from_stride, first + panel + within, row_bytes);
      within += cache_line;
      if (within < row_bytes) continue;
      within = 0;
      panel += stride;
    }
    if (at == bytes) continue;
    for (std::int64_t row = 0; row < rows; ++row) {
      std::memcpy(&ends[row * Line::piece], source + (row * from_stride) + at, bytes - at);
    }
    make_lines<Line>(ends.data(), Line::piece, first + panel + within, row_bytes);
  }
}

[[GEMMET_AVX2]] void flip_sign_bits(std::byte* first, std::int64_t count) {
  for (std::int64_t at = 0; at < count; at += 32) {
    put(_mm256_xor_si256(load_256(first + at), _mm256_set1_epi8(-128)), first + at);
  }
}

template <bool IsF64>
[[GEMMET_AVX2]] void rotate_rows(std::byte* first, std::int64_t row_bytes, std::int64_t rows) {
  // Each pair changes places, and the new real part its sign.
  constexpr int swap = IsF64 ? 0x4e : 0xb1;
  const __m256i signs =
      IsF64 ? _mm256_setr_epi64x(INT64_MIN, 0, INT64_MIN, 0) : _mm256_set1_epi64x(1LL << 31);
  for (std::int64_t row = 0; row < rows; ++row, first += 2 * row_bytes) {
    for (std::int64_t at = 0; at < row_bytes; at += 32) {
      put(_mm256_xor_si256(_mm256_shuffle_epi32(load_256(first + at), swap), signs),
          first + row_bytes + at);
    }
  }
}

}  // namespace

void transpose_words(std::int64_t word_bytes, const std::byte* from, std::int64_t from_stride,
                     std::int64_t rows, std::int64_t columns, std::byte* to,
                     std::int64_t to_stride) {
  const auto transpose = word_bytes == 8 ? transpose_squares<8> : transpose_squares<4>;
  transpose(from, from_stride, rows, columns, to, to_stride);
}

Interleave interleaver(KernelElement element) {
  switch (element) {
    case KernelElement::f32: return interleave_as<CopiedLine<4>>;
    case KernelElement::f64: return interleave_as<CopiedLine<8>>;
    case KernelElement::i8: return interleave_as<Quadruples>;
    case KernelElement::c64:
    case KernelElement::c128: return nullptr;
    default: return interleave_as<Pairs>;
  }
}

Interleave interleaver(KernelElement element, DType source) {
  if (bytes_of(source) == element_bytes_of(element)) return interleaver(element);
  switch (source) {
    case DType::f16: return interleave_as<WidenedLine<DType::f16>>;
    case DType::bf16: return interleave_as<WidenedLine<DType::bf16>>;
    case DType::i8: return interleave_as<WidenedPairs>;
    default: return nullptr;
  }
}

void append_times_i(KernelElement element, std::byte* first, std::int64_t row_bytes,
                    std::int64_t rows) {
  (element == KernelElement::c128 ? rotate_rows<true> : rotate_rows<false>)(first, row_bytes, rows);
}

void offset_bytes(std::byte* first, std::int64_t count) { flip_sign_bits(first, count); }

}  // namespace gemmet::detail::cpu

#else

#include <cstdlib>

namespace gemmet::detail::cpu {

// There is no microkernel to pack for.
void transpose_words(std::int64_t, const std::byte*, std::int64_t, std::int64_t, std::int64_t,
                     std::byte*, std::int64_t) {
  std::abort();
}
Interleave interleaver(KernelElement) { return nullptr; }
Interleave interleaver(KernelElement, DType) { return nullptr; }
void append_times_i(KernelElement, std::byte*, std::int64_t, std::int64_t) { std::abort(); }
void offset_bytes(std::byte*, std::int64_t) { std::abort(); }

}  // namespace gemmet::detail::cpu

#endif
