#pragma once

#include <cstdint>
#include <vector>

#include "families/reduce.hpp"

namespace gemmet::detail {

/// A reduction as two loop nests that follow x's order in memory, each innermost first and merged
/// where it can be. Neither is empty.
struct ReduceLoops {
  struct Loop {
    std::int64_t size = 1;
    /// The stride in x. It is negative only in argmax's reduced loops.
    std::int64_t x = 0;
    /// A kept loop's stride in out. A reduced loop's step of argmax's index, and otherwise 0.
    std::int64_t to = 0;
  };

  explicit ReduceLoops(const ReduceProblem& problem);

  /// Makes the longest reduced loop the innermost, if that has fewer than `least` steps.
  void lengthen_lines(std::int64_t least);

  std::vector<Loop> kept;
  std::vector<Loop> reduced;
  /// The elements from each operand's first to where the loops start, as they run upward in x.
  std::int64_t x_offset = 0;
  std::int64_t out_offset = 0;
  std::int64_t outputs = 1;
  /// The elements that each output is made from.
  std::int64_t count = 1;
};

}  // namespace gemmet::detail
