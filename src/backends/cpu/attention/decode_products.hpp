#pragma once

// The two products of a few queries with a block of keys. The lanes run along a head, so k and v
// are read where they lie, and widened in registers.

#include "backends/cpu/gemm/kernels/microkernel.hpp"

namespace gemmet::detail::cpu::attention {

/// The keys of a block, and the pitch of its scores.
inline constexpr std::int64_t decode_block_keys = 64;

/// Prefetches the next block's k and v into L2, at the pace at which this one is multiplied. They
/// go side by side, as the hardware's prefetchers keep more lines in flight for two streams.
struct Lookahead {
  GEMMET_INLINE void fetch_key() {
    if (keys == 0) return;
    fetch(*k++, k_bytes);
    fetch(*v++, v_bytes);
    --keys;
  }
  GEMMET_INLINE void advance(std::int64_t multiply_adds) {
    credit += multiply_adds;
    if (credit < 0) [[likely]] {
      return;
    }
    credit -= multiply_adds_per_key;
    fetch_key();
  }
  GEMMET_INLINE static void fetch(const std::byte* row, std::int64_t bytes) {
#pragma GCC unroll 1
    for (std::int64_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(row + at, 0, 2);
  }

  const std::byte* const* k;
  const std::byte* const* v;
  std::int64_t k_bytes;
  std::int64_t v_bytes;
  std::int64_t keys;
  std::int64_t multiply_adds_per_key;
  std::int64_t credit = 0;
};

struct DecodeBlock {
  std::int64_t queries;
  std::int64_t keys;
  /// Each key's contiguous row of k or v. The last is repeated, up to a multiple of 16 keys.
  const std::byte* const* rows;
  /// The elements of a row, in whole vectors.
  std::int64_t size;
  Lookahead* ahead;
  /// These are in the accumulator's dtype. `heads` is q, or the weighted sums.
  std::byte* heads;
  std::int64_t head_pitch;
  std::byte* scores;
  /// For each weighted sum.
  const std::byte* factors;
};

struct DecodeKernels {
  /// scores = heads rows^T
  void (*score)(const DecodeBlock&);
  /// heads = factors * heads + scores rows
  void (*add_values)(const DecodeBlock&);
};

struct DecodeProducts {
  /// Tuning stores hold it, in the names of variants.
  std::string_view name;
  std::int64_t lanes;
  /// For rows of the input's dtype, and for those of the accumulator's.
  DecodeKernels in_place;
  DecodeKernels widened;
};

/// Those that this processor has, the widest first.
std::vector<DecodeProducts> decode_products_for(DType dtype);

}  // namespace gemmet::detail::cpu::attention
