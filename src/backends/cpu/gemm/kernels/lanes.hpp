#pragma once

// The multiply-add of each instruction set and element type, for kernels that are written once.
//
// A kernel's body has no target of its own, and is inlined into `compiled`, which has. So vectors
// are passed by reference: by value, their ABI would depend on the target.
//
// A multiply-add is written in assembly, which ties its result to the accumulator's register. With
// intrinsics GCC 12 moves accumulators about in an unrolled loop, and spills some.

#include <immintrin.h>

#include <cstring>

#include "backends/cpu/gemm/kernels/microkernel.hpp"

#define GEMMET_AVX2 gnu::target("avx2,fma,f16c")
#define GEMMET_AVX512_WITH(more) \
  gnu::target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl" more)
#define GEMMET_AVX512 GEMMET_AVX512_WITH("")

namespace gemmet::detail::cpu {

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC's rule.
};

template <class T>
GEMMET_INLINE T word_at(const std::byte* address) {
  T word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

[[GEMMET_AVX2]] inline __m128i load_128(const std::byte* from) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
}

[[GEMMET_AVX2]] inline __m256i load_256(const std::byte* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

template <class T, int Bytes, KernelElement Element, InstructionSet Needs>
struct LanesOf {
  /// The accumulator.
  using Sum = T;
  using Vector = typename VectorOf<T, Bytes>::Type;
  static constexpr std::int64_t bytes = Bytes;
  static constexpr std::int64_t count = Bytes / sizeof(T);
  static constexpr KernelElement element = Element;
  static constexpr InstructionSet needs = Needs;
  static constexpr bool offsets_b = false;
};

template <class T, KernelElement Element>
struct Avx2Lanes : LanesOf<T, 32, Element, InstructionSet::avx2> {
  using Vector = typename VectorOf<T, 32>::Type;

  template <auto Body, class... Values>
  [[GEMMET_AVX2, gnu::flatten]] static void compiled(Values... values) {
    Body(values...);
  }
  [[GEMMET_AVX2]] static void load(Vector& to, const std::byte* from) {
    to = Vector(load_256(from));
  }
  [[GEMMET_AVX2]] static void store(const Vector& from, std::byte* to) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), __m256i(from));
  }
  /// These two touch only the first `bytes`, a multiple of 4.
  [[GEMMET_AVX2]] static void load(Vector& to, const std::byte* from, std::int64_t bytes) {
    to = Vector(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), mask(bytes)));
  }
  [[GEMMET_AVX2]] static void store(const Vector& from, std::byte* to, std::int64_t bytes) {
    // A masked store takes several cycles on AMD's processors.
    if (bytes == 16) {
      return _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                              _mm256_castsi256_si128(__m256i(from)));
    }
    _mm256_maskstore_epi32(reinterpret_cast<int*>(to), mask(bytes), __m256i(from));
  }
  [[GEMMET_AVX2]] static void broadcast(Vector& to, const std::byte* word) {
    to = word_at<T>(word) - Vector{};
  }

 private:
  [[GEMMET_AVX2]] static __m256i mask(std::int64_t bytes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(bytes)),
                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
  }
};

struct Avx2F32 : Avx2Lanes<float, KernelElement::f32> {
  [[GEMMET_AVX2]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  }
};

struct Avx2F64 : Avx2Lanes<double, KernelElement::f64> {
  [[GEMMET_AVX2]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    asm("vfmadd231pd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  }
};

/// i8 is widened to 16 bits, as the 8-bit instruction (vpmaddubsw) saturates.
struct Avx2I16 : Avx2Lanes<std::int32_t, KernelElement::i16> {
  [[GEMMET_AVX2]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    Vector products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
  }
};

template <class T, KernelElement Element, InstructionSet Needs = InstructionSet::avx512>
struct Avx512Lanes : LanesOf<T, 64, Element, Needs> {
  using Vector = typename VectorOf<T, 64>::Type;

  template <auto Body, class... Values>
  [[GEMMET_AVX512, gnu::flatten]] static void compiled(Values... values) {
    Body(values...);
  }
  [[GEMMET_AVX512]] static void load(Vector& to, const std::byte* from) {
    to = Vector(_mm512_loadu_si512(from));
  }
  [[GEMMET_AVX512]] static void store(const Vector& from, std::byte* to) {
    _mm512_storeu_si512(to, __m512i(from));
  }
  [[GEMMET_AVX512]] static void load(Vector& to, const std::byte* from, std::int64_t bytes) {
    to = Vector(_mm512_maskz_loadu_epi32(mask(bytes), from));
  }
  [[GEMMET_AVX512]] static void store(const Vector& from, std::byte* to, std::int64_t bytes) {
    _mm512_mask_storeu_epi32(to, mask(bytes), __m512i(from));
  }
  [[GEMMET_AVX512]] static void broadcast(Vector& to, const std::byte* word) {
    to = word_at<T>(word) - Vector{};
  }

 private:
  static __mmask16 mask(std::int64_t bytes) {
    return static_cast<__mmask16>((1U << static_cast<unsigned>(bytes / 4)) - 1);
  }
};

struct Avx512F32 : Avx512Lanes<float, KernelElement::f32> {
  [[GEMMET_AVX512]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

struct Avx512F64 : Avx512Lanes<double, KernelElement::f64> {
  [[GEMMET_AVX512]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    asm("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

struct Avx512I16 : Avx512Lanes<std::int32_t, KernelElement::i16> {
  [[GEMMET_AVX512]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    Vector products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
  }
};

/// vpdpbusd multiplies signed bytes by unsigned ones, and wraps rather than saturates.
struct Avx512Vnni : Avx512Lanes<std::int32_t, KernelElement::i8, InstructionSet::avx512_vnni> {
  static constexpr bool offsets_b = true;

  template <auto Body, class... Values>
  [[GEMMET_AVX512_WITH(",avx512vnni"), gnu::flatten]] static void compiled(Values... values) {
    Body(values...);
  }
  [[GEMMET_AVX512_WITH(",avx512vnni")]] static void multiply_add(Vector& sum, const Vector& a,
                                                                 const Vector& b) {
    asm("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

struct Avx512Bf16 : Avx512Lanes<float, KernelElement::bf16, InstructionSet::avx512_bf16> {
  template <auto Body, class... Values>
  [[GEMMET_AVX512_WITH(",avx512bf16"), gnu::flatten]] static void compiled(Values... values) {
    Body(values...);
  }
  [[GEMMET_AVX512_WITH(",avx512bf16")]] static void multiply_add(Vector& sum, const Vector& a,
                                                                 const Vector& b) {
    asm("vdpbf16ps %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};

/// The same pairs in the same order, by two FMAs, which keep subnormals.
struct Avx512WidenedBf16 : Avx512Lanes<float, KernelElement::bf16> {
  [[GEMMET_AVX512]] static void multiply_add(Vector& sum, const Vector& a, const Vector& b) {
    using Pairs = VectorOf<std::uint32_t, bytes>::Type;
    Avx512F32::multiply_add(sum, Vector(Pairs(a) & 0xffff0000U), Vector(Pairs(b) & 0xffff0000U));
    Avx512F32::multiply_add(sum, Vector(Pairs(a) << 16U), Vector(Pairs(b) << 16U));
  }
};

/// The sum of a vector's lanes, by halves.
template <class T, int Bytes>
GEMMET_INLINE T sum_of_lanes(const typename VectorOf<T, Bytes>::Type& vector) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return vector[0] + vector[1];
  } else {
    typename VectorOf<T, Bytes / 2>::Type low;
    typename VectorOf<T, Bytes / 2>::Type high;
    std::memcpy(&low, &vector, Bytes / 2);
    std::memcpy(&high, reinterpret_cast<const std::byte*>(&vector) + (Bytes / 2), Bytes / 2);
    low += high;
    return sum_of_lanes<T, Bytes / 2>(low);
  }
}

}  // namespace gemmet::detail::cpu
