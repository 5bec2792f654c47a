#pragma once

// The two products of a few queries with a block of keys. The lanes run along a head, so k and v
// are read where they lie, and widened in registers.

#include <cstddef>
#include <cstdint>
#include <gemmet/dtype.hpp>
#include <string_view>
#include <vector>

namespace gemmet::detail::cpu::attention {

/// The keys of a block, and the pitch of its scores.
inline constexpr std::int64_t decode_block_keys = 64;

struct DecodeBlock {
  std::int64_t queries;
  std::int64_t keys;
  /// Each key's contiguous row of k or v. The last is repeated, up to a multiple of 16 keys.
  const std::byte* const* rows;
  /// The elements of a row, in whole vectors.
  std::int64_t size;
  /// As many rows that will be read next, and the bytes of each to prefetch.
  const std::byte* const* next_rows;
  std::int64_t next_bytes;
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
