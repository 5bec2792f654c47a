#pragma once

// One of the instruction sets of vectors.hpp, which includes it on x86-64 alone.

#include <immintrin.h>

#include <gemmet/float16.hpp>

#include "backends/cpu/common/lanes.hpp"

namespace gemmet::detail::cpu {

#define GEMMET_FOR_AVX2 gnu::target("avx2,fma,f16c,prfchw")

struct Avx2 {
  using Floats [[gnu::vector_size(32)]] = float;
  using Integers [[gnu::vector_size(32)]] = std::int32_t;
  static constexpr int lanes = 8;
  static constexpr int registers = 16;
  /// `permute` moves lanes only within aligned groups of so many.
  static constexpr int permuted_lanes = 4;

  template <auto Body, class... Values>
  [[GEMMET_FOR_AVX2, gnu::flatten]] static auto compiled(Values... values)
      -> decltype(Body(values...)) {
    return Body(values...);
  }

  [[GEMMET_FOR_AVX2]] static void broadcast(Floats& to, float value) { to = _mm256_set1_ps(value); }
  /// Given the intrinsic, GCC reorders a full tile's FMAs until it has to spill accumulators.
  [[GEMMET_FOR_AVX2]] static void multiply_add(Floats& sum, const Floats& x, const Floats& y) {
    Floats own = sum;
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(own) : "x"(x), "x"(y));
    sum = own;
  }
  /// maxps and minps give their second operand if either is NaN, so these keep a NaN of `x`.
  [[GEMMET_FOR_AVX2]] static void raise_to(Floats& x, const Floats& floor) {
    x = _mm256_max_ps(floor, x);
  }
  [[GEMMET_FOR_AVX2]] static void lower_to(Floats& x, const Floats& ceiling) {
    x = _mm256_min_ps(ceiling, x);
  }
  [[GEMMET_FOR_AVX2]] static void permute(Floats& x, const Integers& sources) {
    x = _mm256_permutevar_ps(x, reinterpret_cast<__m256i>(sources));
  }
  /// The even lanes of `x`, and then the odd ones of `next`.
  [[GEMMET_FOR_AVX2]] static void evens_and_odds(Floats& x, const Floats& next) {
    const __m256d pairs = _mm256_castps_pd(_mm256_shuffle_ps(x, next, 0xd8));
    x = _mm256_castpd_ps(_mm256_permute4x64_pd(pairs, 0xd8));
  }

  /// Lanes outside the mask are 0, and their memory is not touched.
  [[GEMMET_FOR_AVX2]] static void load_masked(Floats& to, const float* first, LaneMask mask) {
    to = _mm256_maskload_ps(first, sign_bits(mask));
  }
  [[GEMMET_FOR_AVX2]] static void store_masked(const Floats& from, float* first, LaneMask mask) {
    _mm256_maskstore_ps(first, sign_bits(mask), from);
  }
  /// Lanes outside the mask become `otherwise`.
  [[GEMMET_FOR_AVX2]] static void keep(Floats& x, LaneMask mask, float otherwise) {
    x = _mm256_blendv_ps(_mm256_set1_ps(otherwise), x, _mm256_castsi256_ps(sign_bits(mask)));
  }
  [[GEMMET_FOR_AVX2]] static void zero_where_less(Floats& x, const Floats& key, float least) {
    x = _mm256_andnot_ps(_mm256_cmp_ps(key, _mm256_set1_ps(least), _CMP_LT_OQ), x);
  }

  [[GEMMET_FOR_AVX2]] static float sum_of(const Floats& x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
  }
  /// Of lanes that are not NaN.
  [[GEMMET_FOR_AVX2]] static float largest_of(const Floats& x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ps(half, _mm_movehdup_ps(half))[0];
  }

  /// These convert from and to the elements' type.
  [[GEMMET_FOR_AVX2]] static void load(Floats& to, const float* first) { load_vector(to, first); }
  [[GEMMET_FOR_AVX2]] static void load(Floats& to, const Float16* first) {
    to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(first)));
  }
  [[GEMMET_FOR_AVX2]] static void load(Floats& to, const BFloat16* first) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(first));
    to = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  }
  [[GEMMET_FOR_AVX2]] static void store(const Floats& from, float* first) {
    store_vector(from, first);
  }
  [[GEMMET_FOR_AVX2]] static void store(const Floats& from, Float16* first) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(first),
                     _mm256_cvtps_ph(from, _MM_FROUND_TO_NEAREST_INT));
  }
  [[GEMMET_FOR_AVX2]] static void store(const Floats& from, BFloat16* first) {
    using Bits [[gnu::vector_size(32)]] = std::uint32_t;
    const auto bits = reinterpret_cast<Bits>(from);
    const auto is_nan = reinterpret_cast<Bits>(_mm256_cmp_ps(from, from, _CMP_UNORD_Q));
    const auto rounded =
        reinterpret_cast<__m256i>(((bits + 0x7fffU + ((bits >> 16U) & 1U)) | is_nan) >> 16U);
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(first),
        _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1)));
  }

  /// Eight rows of four elements become four rows of eight. The loads make the shuffles across
  /// halves, which are the slow ones.
  [[GEMMET_FOR_AVX2]] static void transpose_8_by_4(const float* from, std::int64_t from_pitch,
                                                   float* to, std::int64_t to_pitch) {
    Floats rows[4];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) {
      rows[row] = _mm256_loadu2_m128(from + ((row + 4) * from_pitch), from + (row * from_pitch));
    }
    const Floats pairs[4] = {
        _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
        _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    _mm256_storeu_ps(to, _mm256_shuffle_ps(pairs[0], pairs[1], 0x44));
    _mm256_storeu_ps(to + to_pitch, _mm256_shuffle_ps(pairs[0], pairs[1], 0xee));
    _mm256_storeu_ps(to + (2 * to_pitch), _mm256_shuffle_ps(pairs[2], pairs[3], 0x44));
    _mm256_storeu_ps(to + (3 * to_pitch), _mm256_shuffle_ps(pairs[2], pairs[3], 0xee));
  }

 private:
  [[GEMMET_FOR_AVX2]] static __m256i sign_bits(LaneMask mask) {
    return _mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(mask)),
                             _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
  }
};

#undef GEMMET_FOR_AVX2

}  // namespace gemmet::detail::cpu
