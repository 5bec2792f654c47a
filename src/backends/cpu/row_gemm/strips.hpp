#pragma once

#include <algorithm>

#include "backends/cpu/gemm/kernels/gemv_kernels.hpp"

namespace gemmet::detail::cpu {

/// Runs a microkernel over any number of rows, one ordered run of k at a time.
inline void multiply_strips(const Microkernel& kernel, const Strip& all) {
  const std::int64_t word_bytes = word_bytes_of(kernel.element);
  Strip strip = all;
  for (std::int64_t word = 0; word < all.words; word += ordered_run_words) {
    strip.words = std::min(ordered_run_words, all.words - word);
    strip.b = all.b + (word * kernel.columns * word_bytes);
    strip.accumulates = all.accumulates || word > 0;
    for (std::int64_t row = 0; row < all.rows; row += kernel.rows) {
      strip.rows = std::min(kernel.rows, all.rows - row);
      strip.a = all.a + (row * all.a_stride) + (word * word_bytes);
      strip.c = all.c + (row * all.c_stride);
      kernel.multiply(strip);
    }
  }
}

}  // namespace gemmet::detail::cpu
