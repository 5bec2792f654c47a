#pragma once

// The members of Avx2, on 16 lanes.

#include "backends/cpu/common/avx2.hpp"

namespace gemmet::detail::cpu {

#define GEMMET_FOR_AVX512 gnu::target("avx512f,avx512dq,avx512vl,avx2,fma,f16c,prfchw")

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  using Integers [[gnu::vector_size(64)]] = std::int32_t;
  static constexpr int lanes = 16;
  static constexpr int registers = 32;
  static constexpr int permuted_lanes = 16;

  template <auto Body, class... Values>
  [[GEMMET_FOR_AVX512, gnu::flatten]] static auto compiled(Values... values)
      -> decltype(Body(values...)) {
    return Body(values...);
  }

  [[GEMMET_FOR_AVX512]] static void broadcast(Floats& to, float value) {
    to = _mm512_set1_ps(value);
  }
  [[GEMMET_FOR_AVX512]] static void multiply_add(Floats& sum, const Floats& x, const Floats& y) {
    Floats own = sum;
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(own) : "v"(x), "v"(y));
    sum = own;
  }
  [[GEMMET_FOR_AVX512]] static void raise_to(Floats& x, const Floats& floor) {
    x = _mm512_maskz_max_ps(all, floor, x);
  }
  [[GEMMET_FOR_AVX512]] static void lower_to(Floats& x, const Floats& ceiling) {
    x = _mm512_maskz_min_ps(all, ceiling, x);
  }
  [[GEMMET_FOR_AVX512]] static void permute(Floats& x, const Integers& sources) {
    x = _mm512_maskz_permutexvar_ps(all, reinterpret_cast<__m512i>(sources), x);
  }
  [[GEMMET_FOR_AVX512]] static void evens_and_odds(Floats& x, const Floats& next) {
    x = __builtin_shufflevector(x, next, 0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
  }

  [[GEMMET_FOR_AVX512]] static void load_masked(Floats& to, const float* first, LaneMask mask) {
    to = _mm512_maskz_loadu_ps(static_cast<__mmask16>(mask), first);
  }
  [[GEMMET_FOR_AVX512]] static void store_masked(const Floats& from, float* first, LaneMask mask) {
    _mm512_mask_storeu_ps(first, static_cast<__mmask16>(mask), from);
  }
  [[GEMMET_FOR_AVX512]] static void keep(Floats& x, LaneMask mask, float otherwise) {
    x = _mm512_mask_mov_ps(_mm512_set1_ps(otherwise), static_cast<__mmask16>(mask), x);
  }
  [[GEMMET_FOR_AVX512]] static void zero_where_less(Floats& x, const Floats& key, float least) {
    x = _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(key, _mm512_set1_ps(least), _CMP_NLT_UQ), x);
  }

  [[GEMMET_FOR_AVX512]] static float sum_of(const Floats& x) {
    return Avx2::sum_of(half<0>(x) + half<1>(x));
  }
  [[GEMMET_FOR_AVX512]] static float largest_of(const Floats& x) {
    return Avx2::largest_of(_mm256_max_ps(half<0>(x), half<1>(x)));
  }

  [[GEMMET_FOR_AVX512]] static void load(Floats& to, const float* first) { load_vector(to, first); }
  [[GEMMET_FOR_AVX512]] static void load(Floats& to, const Float16* first) {
    to = _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(first)));
  }
  [[GEMMET_FOR_AVX512]] static void load(Floats& to, const BFloat16* first) {
    const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(first));
    to = reinterpret_cast<Floats>(reinterpret_cast<Bits>(_mm512_maskz_cvtepu16_epi32(all, halves))
                                  << 16U);
  }
  [[GEMMET_FOR_AVX512]] static void store(const Floats& from, float* first) {
    store_vector(from, first);
  }
  [[GEMMET_FOR_AVX512]] static void store(const Floats& from, Float16* first) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(first),
                        _mm512_maskz_cvtps_ph(all, from, _MM_FROUND_TO_NEAREST_INT));
  }
  [[GEMMET_FOR_AVX512]] static void store(const Floats& from, BFloat16* first) {
    const auto bits = reinterpret_cast<Bits>(from);
    const auto rounded = reinterpret_cast<__m512i>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
    const __mmask16 is_number = _mm512_cmp_ps_mask(from, from, _CMP_ORD_Q);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(first),
                        _mm512_mask_cvtepi32_epi16(_mm256_set1_epi32(-1), is_number, rounded));
  }

 private:
  using Bits [[gnu::vector_size(64)]] = std::uint32_t;

  template <int Which>
  [[GEMMET_FOR_AVX512]] static Avx2::Floats half(const Floats& x) {
    return _mm512_maskz_extractf32x8_ps(0xff, x, Which);
  }

  /// GCC 12 warns of an uninitialised value in the intrinsics that take no mask.
  static constexpr __mmask16 all = 0xffff;
};

#undef GEMMET_FOR_AVX512

}  // namespace gemmet::detail::cpu
