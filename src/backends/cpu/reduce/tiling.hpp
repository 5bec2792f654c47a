#pragma once

#include "backends/common/reduce_loops.hpp"

namespace gemmet::detail::cpu {

/// A tile is neighbouring outputs along the innermost kept loop. Its work is a series of blocks,
/// each a piece of one line of the innermost reduced loop. Where tiles are too few for the threads,
/// that series is split, and the splits' states are merged in order.
struct ReduceTiling {
  enum class Access : std::uint8_t {
    /// Output by output.
    rows,
    /// A row of contiguous outputs at a time.
    columns,
    /// The same, where rows follow one another and are so narrow that several make one.
    folded_columns,
    /// The same, after a block has been gathered into that form.
    gathered_columns,
  };

  static constexpr std::int64_t folded_outputs = 512;
  static constexpr std::int64_t gathered_bytes = 16 << 10;

  explicit ReduceTiling(const ReduceProblem& problem);

  /// Of one split's states, in whole cache lines.
  std::int64_t state_bytes() const;
  std::size_t workspace_bytes() const;

  ReduceLoops loops;
  Access access = Access::rows;
  /// For the threads.
  std::int64_t chunks = 1;
  std::int64_t width = 1;
  std::int64_t outer_tiles = 1;
  std::int64_t tiles = 1;
  std::int64_t splits = 1;
  /// Of a block.
  std::int64_t steps = 1;
  std::int64_t line_blocks = 1;
  std::int64_t blocks = 1;
};

}  // namespace gemmet::detail::cpu
