#pragma once

// The instruction set is chosen at run time, so that one binary serves every processor.

#include <cstdint>
#include <gemmet/float16.hpp>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/inline.hpp"

namespace gemmet::detail::cpu {

#ifdef __x86_64__

inline bool has_avx2() {
  static const bool has = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("f16c");
  return has;
}

template <auto Body, class... Values>
[[gnu::target("avx2,fma,f16c")]] void with_avx2(Values... values) {
  Body(values...);
}

/// `Body`, which is always inlined, compiled for AVX2 if this processor has it.
template <auto Body>
auto dispatch_avx2() {
  const decltype(Body) vectorised = with_avx2<Body>;
  return has_avx2() ? vectorised : Body;
}

template <auto Body, class... Values>
[[gnu::target("avx512f,avx512dq,avx512vl,fma")]] void with_avx512(Values... values) {
  Body(values...);
}

/// The same, but for AVX-512 where there is that. It pays only in compute-bound loops.
template <auto Body>
auto dispatch_avx512() {
  const decltype(Body) vectorised = with_avx512<Body>;
  return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
             ? vectorised
             : dispatch_avx2<Body>();
}

[[gnu::target("avx2,f16c")]] inline void widen_f16_by_8(const Float16* source, std::int64_t count,
                                                        float* values) {
  for (std::int64_t i = 0; i < count; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i));
    _mm256_storeu_ps(values + i, _mm256_cvtph_ps(halves));
  }
}

[[gnu::target("avx2,f16c")]] inline void narrow_f16_by_8(const float* values, std::int64_t count,
                                                         Float16* destination) {
  for (std::int64_t i = 0; i < count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(destination + i), halves);
  }
}

/// Converts as many leading elements as the hardware can, and returns how many.
inline std::int64_t widen_f16_in_bulk(const Float16* source, std::int64_t count, float* values) {
  if (!has_avx2()) return 0;
  widen_f16_by_8(source, count - (count % 8), values);
  return count - (count % 8);
}

inline std::int64_t narrow_f16_in_bulk(const float* values, std::int64_t count,
                                       Float16* destination) {
  if (!has_avx2()) return 0;
  narrow_f16_by_8(values, count - (count % 8), destination);
  return count - (count % 8);
}

#else

template <auto Body>
auto dispatch_avx2() {
  return Body;
}
template <auto Body>
auto dispatch_avx512() {
  return Body;
}
inline std::int64_t widen_f16_in_bulk(const Float16*, std::int64_t, float*) { return 0; }
inline std::int64_t narrow_f16_in_bulk(const float*, std::int64_t, Float16*) { return 0; }

#endif

}  // namespace gemmet::detail::cpu
