#pragma once

// A microkernel adds the product of a few rows of A and a packed block of B to accumulators.
//
// Both inputs are read in words. A word is as wide as an accumulator, and holds the 1, 2 or 4
// neighbours along k that one lane multiplies in one instruction (the VNNI layout). A is row-major.
// B is cut into panels of columns, and each panel is row-major.
//
// A complex GEMM runs on a real kernel, by Van Zee's 1m method. Each row of a panel is followed by
// i times itself, which the imaginary parts of A then multiply.

#include <cstddef>
#include <cstdint>
#include <gemmet/dtype.hpp>
#include <span>
#include <string_view>
#include <vector>

#include "backends/cpu/gemm/kernels/instruction_sets.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cpu {

inline constexpr std::int64_t cache_line = 64;

/// The type that a kernel multiplies.
enum class KernelElement : std::uint8_t { f32, f64, bf16, i16, i8, c64, c128 };

constexpr DType accumulator_for(KernelElement element) {
  switch (element) {
    case KernelElement::f64: return DType::f64;
    case KernelElement::c64: return DType::c64;
    case KernelElement::c128: return DType::c128;
    case KernelElement::i16:
    case KernelElement::i8: return DType::i32;
    default: return DType::f32;
  }
}

constexpr std::int64_t word_bytes_of(KernelElement element) {
  if (element == KernelElement::c128) return 16;
  return element == KernelElement::f64 || element == KernelElement::c64 ? 8 : 4;
}

constexpr std::int64_t element_bytes_of(KernelElement element) {
  if (element == KernelElement::i8) return 1;
  return element == KernelElement::bf16 || element == KernelElement::i16 ? 2
                                                                         : word_bytes_of(element);
}

/// The rows of a panel for each word along k.
constexpr std::int64_t panel_rows_of(KernelElement element) {
  return element == KernelElement::c64 || element == KernelElement::c128 ? 2 : 1;
}

/// The elements in a word.
constexpr std::int64_t group_of(KernelElement element) {
  return word_bytes_of(element) / element_bytes_of(element);
}

/// Walks the rows that will be packed next, and fetches them into L2 while a kernel computes.
struct Prefetcher {
  GEMMET_INLINE void fetch_line() { fetch_lines<1>(); }

  /// They may run past the end of a row.
  template <int Count>
  GEMMET_INLINE void fetch_lines() {
    if (rows <= 0) return;
#pragma GCC unroll 16
    for (int line = 0; line < Count; ++line, offset += cache_line) {
      __builtin_prefetch(first + at + offset, 0, 2);
    }
    if (offset < row_bytes) return;
    offset = 0;
    at += stride;
    --rows;
  }

  const std::byte* first = nullptr;
  std::int64_t stride = 0;
  std::int64_t row_bytes = 0;
  std::int64_t rows = 0;
  std::int64_t at = 0;
  std::int64_t offset = 0;
  /// Whether a vector kernel fetches four lines at each step, as under few rows one is too slow.
  bool hurries = false;
};

/// One call of a microkernel. Strides count bytes.
struct Strip {
  std::int64_t rows;
  std::int64_t columns;
  /// The length along k.
  std::int64_t words;
  const std::byte* a;
  std::int64_t a_stride;
  const std::byte* b;
  std::int64_t panel_stride;
  std::byte* c;
  std::int64_t c_stride;
  /// Otherwise C is not read.
  bool accumulates;
  Prefetcher* prefetcher;
};

struct Microkernel {
  /// Tuning stores hold it, in the names of variants.
  std::string_view name;
  InstructionSet needs;
  KernelElement element;
  /// The most rows of a strip, and the columns of a panel.
  std::int64_t rows;
  std::int64_t columns;
  /// It works on whole multiples of these. It reads, and ignores, the rows of A up to the next.
  std::int64_t row_multiple = 1;
  std::int64_t column_multiple;
  std::int64_t word_multiple = 1;
  /// The length of a block of k that suits it.
  std::int64_t block_words;
  /// Multiply-adds a cycle, roughly.
  double rate;
  void (*multiply)(const Strip&);
  /// Whether it takes B as unsigned, with 128 added to each element.
  bool offsets_b = false;
  /// If not null, a thread calls these before its first strip and after its last.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
  /// For one that flushes subnormals: a slower one that does not, on the same panels.
  const Microkernel* unflushing = nullptr;
};

/// Those that this processor has for inputs of this dtype, the fastest first.
std::vector<const Microkernel*> microkernels_for(DType input);

/// Whether the fastest multiplies this dtype several times as fast as f32: with AMX or VNNI.
bool multiplies_narrow(DType input);

std::span<const Microkernel> avx2_microkernels();
std::span<const Microkernel> avx512_microkernels();
std::span<const Microkernel> amx_microkernels();

}  // namespace gemmet::detail::cpu
