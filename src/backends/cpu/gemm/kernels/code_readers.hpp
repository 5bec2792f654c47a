#pragma once

// Codes of packed weights, decoded in registers.

#include <array>
#include <bit>

#include "backends/cpu/gemm/kernels/code_kernels.hpp"
#include "backends/cpu/gemm/kernels/widening.hpp"

namespace gemmet::detail::cpu {

/// How a code becomes a weight. The factored ones leave the scale to the caller.
enum class Decoding : std::uint8_t { integer_zeros, real_zeros, factored, factored_real_zeros };

[[GEMMET_AVX2]] inline void widen_bytes(Avx2F32::Vector& to, const std::byte* from) {
  to = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

[[GEMMET_AVX512]] inline void widen_bytes(Avx512F32::Vector& to, const std::byte* from) {
  to = _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_cvtepu8_epi32(0xffff, load_128(from)));
}

/// One vector of columns, as it moves along k.
///
/// A code is masked into the fraction of a power of two, whose last bit there is worth 1. Taking
/// off that power and an integer zero is then one exact subtraction, with no conversion.
template <class Lanes, int Bits, Decoding How>
class CodeReader {
 public:
  using Vector = typename Lanes::Vector;
  using Words = typename VectorOf<std::uint32_t, Lanes::bytes>::Type;
  /// The lanes that multiply what it decodes, and how many of their words a word of codes gives.
  using Product = Lanes;
  static constexpr int steps = 32 / Bits;
  static constexpr bool is_factored = How >= Decoding::factored;

  GEMMET_INLINE void start(const CodeBlock& block, std::int64_t column) {
    lane_ = column % packed_tile;
    codes_ = codes_of(block, column) + (4 * lane_);
    records_ = records_of(block, column);
  }

  GEMMET_INLINE void enter_group(const PackedFormat& format, std::int64_t group) {
    const std::byte* const record = records_ + (group * format.record_bytes());
    __builtin_prefetch(record + (4 * cache_line));
    load_reals(scale, record, format.scale_dtype);
    const std::byte* const zeros = record + (std::int64_t{packed_tile} * format.scale_bytes());
    Vector integer{};
    if constexpr (How == Decoding::factored_real_zeros) {
      load_reals(zero_, zeros, format.scale_dtype);
    } else if constexpr (How == Decoding::real_zeros) {
      Vector given;
      load_reals(given, zeros, format.scale_dtype);
      zero_ = format.zeros == Zeros::floats ? given : Vector{};
      offset_ = format.zeros == Zeros::floats ? -Vector{} : given;
    } else if (format.zeros == Zeros::codes) {
      widen_bytes(integer, zeros + lane_);
    } else {
      integer += static_cast<float>(1 << (Bits - 1));
    }
    even_bias_ = integer + power(0);
    odd_bias_ = integer + power(1);
  }

  GEMMET_INLINE void load_word(std::int64_t word) {
    const std::byte* const first = codes_ + (word * cache_line);
    // The hardware's prefetcher stops at the end of a page.
    __builtin_prefetch(first + 1024);
    std::memcpy(&word_, first, sizeof word_);
  }

  /// A word's places are taken in order. Two neighbours share a shift.
  GEMMET_INLINE void decode(Vector& weight, int place) {
    const int odd = place % 2;
    const std::uint32_t mask = ((1U << Bits) - 1) << (Bits * odd);
    weight = Vector((word_ & mask) | std::bit_cast<std::uint32_t>(power(odd)));
    if constexpr (How == Decoding::integer_zeros || How == Decoding::factored) {
      weight -= odd != 0 ? odd_bias_ : even_bias_;
    } else {
      weight = (weight - power(odd)) - zero_;
    }
    if (odd != 0) word_ >>= 2 * Bits;
    if constexpr (How == Decoding::integer_zeros) weight *= scale;
    if constexpr (How == Decoding::real_zeros) {
      Vector sum = offset_;
      Lanes::multiply_add(sum, weight, scale);
      weight = sum;
    }
  }

  Vector scale;

 protected:
  static constexpr float power(int odd) { return static_cast<float>(1 << (23 - (Bits * odd))); }

  GEMMET_INLINE void load_reals(Vector& to, const std::byte* first, DType dtype) const {
    if (dtype == DType::f32) return Lanes::load(to, first + (4 * lane_));
    if (dtype == DType::f16) return Widening<Lanes, DType::f16>::along(to, first + (2 * lane_));
    Widening<Lanes, DType::bf16>::along(to, first + (2 * lane_));
  }

  Words word_;
  Vector even_bias_;
  Vector odd_bias_;
  Vector zero_;
  Vector offset_;
  const std::byte* codes_;
  const std::byte* records_;
  std::int64_t lane_;
};

/// 4-bit codes less their zeros, as pairs of bf16 from a table. Step i has places i and i + 4.
class PairReader : public CodeReader<Avx512F32, 4, Decoding::factored> {
 public:
  using Product = Avx512Bf16;
  static constexpr int steps = 4;

  /// Puts a row's elements in the same order, in whole cache lines.
  [[GEMMET_AVX512]] static void pair_places(std::byte* row, std::int64_t places) {
    const __m512i order = _mm512_set4_epi32(0x0f0e0706, 0x0d0c0504, 0x0b0a0302, 0x09080100);
    for (std::int64_t at = 0; at < 2 * places; at += cache_line) {
      _mm512_storeu_si512(row + at, _mm512_shuffle_epi8(_mm512_loadu_si512(row + at), order));
    }
  }

  GEMMET_INLINE void enter_group(const PackedFormat& format, std::int64_t group) {
    CodeReader::enter_group(format, group);
    // The zero is in the bias's last bits.
    byte_bias_ = (15U - (Words(even_bias_) & 15U)) * 0x01010101U;
  }

  [[GEMMET_AVX512]] void decode(Vector& pairs, int step) const {
    static constexpr auto table = [] {
      std::array<std::uint16_t, 32> all{};
      for (int i = 0; i < 32; ++i) {
        all[i] = static_cast<std::uint16_t>(
            std::bit_cast<std::uint32_t>(static_cast<float>(i - 15)) >> 16U);
      }
      return all;
    }();
    const Words indices = ((word_ >> (step % 2 * 4)) & 0x0f0f0f0fU) + byte_bias_;
    pairs = Vector(_mm512_permutexvar_epi16(__m512i(indices >> (step / 2 * 8)),
                                            _mm512_loadu_si512(table.data())));
  }

 private:
  Words byte_bias_;
};

}  // namespace gemmet::detail::cpu
