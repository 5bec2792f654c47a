#pragma once

// The moves that packing is made of. Strides count bytes. They need AVX2.

#include "backends/cpu/gemm/kernels/microkernel.hpp"

namespace gemmet::detail::cpu {

/// A transpose moves squares of this many words a side.
inline constexpr std::int64_t square_side = 8;

/// Words of 4 or 8 bytes. `rows` and `columns` are the source's, and multiples of square_side.
void transpose_words(std::int64_t word_bytes, const std::byte* from, std::int64_t from_stride,
                     std::int64_t rows, std::int64_t columns, std::byte* to,
                     std::int64_t to_stride);

/// Where rows of words go: `row_bytes` of each into each panel, a multiple of the cache line.
struct Panels {
  std::byte* first;
  std::int64_t row_bytes;
  std::int64_t stride;
};

/// The rows of words that are made at once.
inline constexpr std::int64_t interleaved_words = 4;

/// Makes `words` rows of words, a multiple of interleaved_words, each from the next one, two or
/// four rows of `count` elements. Zeros fill a row's last cache line.
using Interleave = void (*)(const std::byte* from, std::int64_t from_stride, std::int64_t words,
                            std::int64_t count, const Panels& to);
/// For a source of the kernel's own elements, if those are real.
Interleave interleaver(KernelElement element);
/// For a source of this dtype, which it widens if it must. Null if there is none.
Interleave interleaver(KernelElement element, DType source);

/// Follows each of `rows` complex rows, which lie two rows apart, by i times itself.
void append_times_i(KernelElement element, std::byte* first, std::int64_t row_bytes,
                    std::int64_t rows);

/// Adds 128 to signed bytes, a multiple of 32 of them, which makes them unsigned.
void offset_bytes(std::byte* first, std::int64_t count);

}  // namespace gemmet::detail::cpu
