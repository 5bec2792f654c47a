#pragma once

#include <cstdint>

#include "core/inline.hpp"

/// For a kernel's lambdas. One that stays a function lacks the kernel's target attribute, and so
/// calls each vector operation.
#define GEMMET_INLINE_LAMBDA __attribute__((always_inline))

namespace gemmet::detail::cpu {

/// Bit i stands for lane i.
using LaneMask = std::uint32_t;

/// The lanes from `begin` up to but not including `end`, which is at most 32.
constexpr LaneMask lanes_between(std::int64_t begin, std::int64_t end) {
  return static_cast<LaneMask>((std::uint64_t{1} << end) - (std::uint64_t{1} << begin));
}

template <class Vector, class T>
GEMMET_INLINE void load_vector(Vector& vector, const T* first) {
  using Unaligned [[gnu::aligned(alignof(T)), gnu::may_alias]] = Vector;
  vector = *reinterpret_cast<const Unaligned*>(first);
}

template <class Vector, class T>
GEMMET_INLINE void store_vector(const Vector& vector, T* first) {
  using Unaligned [[gnu::aligned(alignof(T)), gnu::may_alias]] = Vector;
  *reinterpret_cast<Unaligned*>(first) = vector;
}

}  // namespace gemmet::detail::cpu
