#pragma once

// Loads of each dtype into the lanes that multiply it. `along` takes a vector's worth of
// neighbours along k. `across` takes one element a lane from each row of a word.

#include "backends/cpu/gemm/kernels/lanes.hpp"

namespace gemmet::detail::cpu {

template <class Lanes, DType Input>
struct Widening {
  static constexpr std::int64_t element_bytes = sizeof(typename Lanes::Sum);
  GEMMET_INLINE static void along(typename Lanes::Vector& to, const std::byte* from) {
    Lanes::load(to, from);
  }
};

template <>
struct Widening<Avx2F32, DType::bf16> {
  static constexpr std::int64_t element_bytes = 2;
  [[GEMMET_AVX2]] static void along(Avx2F32::Vector& to, const std::byte* from) {
    // The load does the broadcast. A zero extension and a shift would take a port from the FMAs.
    const __m256i to_high_halves =
        _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080, 0x0b0a8080,
                          0x0d0c8080, 0x0f0e8080);
    to = _mm256_castsi256_ps(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(from)), to_high_halves));
  }
};

template <>
struct Widening<Avx2F32, DType::f16> {
  static constexpr std::int64_t element_bytes = 2;
  [[GEMMET_AVX2]] static void along(Avx2F32::Vector& to, const std::byte* from) {
    to = _mm256_cvtph_ps(load_128(from));
  }
};

template <>
struct Widening<Avx2I16, DType::i8> {
  static constexpr std::int64_t element_bytes = 1;
  [[GEMMET_AVX2]] static void along(Avx2I16::Vector& to, const std::byte* from) {
    to = Avx2I16::Vector(_mm256_cvtepi8_epi16(load_128(from)));
  }
  [[GEMMET_AVX2]] static void across(Avx2I16::Vector& to, const std::byte* even,
                                     const std::byte* odd) {
    const __m128i pairs = _mm_unpacklo_epi8(_mm_loadu_si64(even), _mm_loadu_si64(odd));
    to = Avx2I16::Vector(_mm256_cvtepi8_epi16(pairs));
  }
};

// With a full mask, as GCC 12 warns of the plain intrinsics' undefined source.

template <>
struct Widening<Avx512F32, DType::bf16> {
  static constexpr std::int64_t element_bytes = 2;
  [[GEMMET_AVX512]] static void along(Avx512F32::Vector& to, const std::byte* from) {
    const __m512i halves = _mm512_maskz_cvtepu16_epi32(0xffff, load_256(from));
    to = _mm512_castsi512_ps(_mm512_maskz_slli_epi32(0xffff, halves, 16));
  }
};

template <>
struct Widening<Avx512F32, DType::f16> {
  static constexpr std::int64_t element_bytes = 2;
  [[GEMMET_AVX512]] static void along(Avx512F32::Vector& to, const std::byte* from) {
    to = _mm512_maskz_cvtph_ps(0xffff, load_256(from));
  }
};

template <>
struct Widening<Avx512I16, DType::i8> {
  static constexpr std::int64_t element_bytes = 1;
  [[GEMMET_AVX512]] static void along(Avx512I16::Vector& to, const std::byte* from) {
    to = Avx512I16::Vector(_mm512_cvtepi8_epi16(load_256(from)));
  }
  [[GEMMET_AVX512]] static void across(Avx512I16::Vector& to, const std::byte* even,
                                       const std::byte* odd) {
    const __m128i first = load_128(even);
    const __m128i second = load_128(odd);
    const __m256i pairs =
        _mm256_set_m128i(_mm_unpackhi_epi8(first, second), _mm_unpacklo_epi8(first, second));
    to = Avx512I16::Vector(_mm512_cvtepi8_epi16(pairs));
  }
};

}  // namespace gemmet::detail::cpu
