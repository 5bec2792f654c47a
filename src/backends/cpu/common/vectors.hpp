#pragma once

// AVX2 and AVX-512 behind one interface, for kernels that need masks or that hold a tile in
// registers. A kernel is a template on the instruction set, and is always inlined into `compiled`.
// Vectors pass by reference, as a function without the target attribute has another ABI for them.

#include <algorithm>
#include <gemmet/dtype.hpp>
#include <type_traits>

#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/simd.hpp"

#ifdef __x86_64__
#include "backends/cpu/common/avx512.hpp"
#endif

namespace gemmet::detail::cpu {

inline constexpr int avx2_lanes = 8;

/// The first `count` lanes, which are fewer than all. The others are 0.
template <class Isa, class T>
GEMMET_INLINE void load_first(typename Isa::Floats& to, const T* first, std::int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    Isa::load_masked(to, first, lanes_between(0, count));
  } else {
    T elements[Isa::lanes] = {};
    std::copy_n(first, count, elements);
    Isa::load(to, elements);
  }
}

template <class Isa, class T>
GEMMET_INLINE void store_first(const typename Isa::Floats& from, T* first, std::int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    Isa::store_masked(from, first, lanes_between(0, count));
  } else {
    T elements[Isa::lanes];
    Isa::store(from, elements);
    std::copy_n(elements, count, first);
  }
}

/// Whether the instruction sets load and store it as f32.
constexpr bool widens_to_f32(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16;
}

#ifdef __x86_64__

/// The f32 lanes of this processor's widest vectors, or 0 if it has neither instruction set.
inline int widest_lanes() {
  if (!has_avx2()) return 0;
  return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") ? Avx512::lanes
                                                                                  : Avx2::lanes;
}

/// AVX-512's dot products of bf16, which every processor with AMX has too.
inline bool has_bf16_products() { return __builtin_cpu_supports("avx512bf16"); }

/// `visit(Isa{})`, for the instruction set with so many lanes.
template <class Result, class Visit>
Result with_isa(int lanes, const Visit& visit) {
  return lanes == Avx512::lanes ? Result{visit(Avx512{})} : Result{visit(Avx2{})};
}

#else

inline int widest_lanes() { return 0; }
inline bool has_bf16_products() { return false; }

template <class Result, class Visit>
Result with_isa(int /*lanes*/, const Visit& /*visit*/) {
  return {};
}

#endif

/// `visit(Isa{}, T{})`, with the element type of a dtype that widens to f32.
template <class Result, class Visit>
Result with_isa_and_type(int lanes, DType dtype, const Visit& visit) {
  return with_isa<Result>(lanes, [&](auto isa) -> Result {
    if (dtype == DType::f16) return visit(isa, Float16{});
    if (dtype == DType::bf16) return visit(isa, BFloat16{});
    return visit(isa, float{});
  });
}

}  // namespace gemmet::detail::cpu
