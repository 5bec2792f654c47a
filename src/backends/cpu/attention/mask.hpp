#pragma once

// Any mask as biases in the accumulator's dtype, where minus infinity leaves a key out.

#include <span>

#include "backends/cpu/attention/call.hpp"
#include "backends/cpu/common/row_ops.hpp"

namespace gemmet::detail::cpu::attention {

/// The most keys in a block of any kernel.
inline constexpr std::int64_t most_block_keys = 256;

/// Null if the problem has no mask.
LoadRow bias_loader(const AttentionProblem& problem);

/// What a block of the mask does to some queries.
struct MaskBlock {
  /// Without the keys at each end that all the queries leave out.
  Extent keys;
  /// Whether any bias among those is other than 0.
  bool adds;
};

/// Loads a row of biases for each query, `pitch` elements apart. It trims the first keys by a
/// multiple of `key_multiple`.
template <class Real>
MaskBlock load_mask_block(const Call& call, LoadRow load, const Sequence& sequence,
                          std::span<const Query> queries, const Extent& keys,
                          std::int64_t key_multiple, Real* biases, std::int64_t pitch);

}  // namespace gemmet::detail::cpu::attention
