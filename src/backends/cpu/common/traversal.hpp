#pragma once

#include <algorithm>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

/// Covers an element-wise problem's out with rows of at most row_capacity elements, in an order
/// that suits the cache for out and for one input.
class RowTraversal {
 public:
  /// `input` may be absent.
  RowTraversal(const Operand& input, const Operand& out);

  /// The dimension that the rows run along.
  int dim() const { return dim_; }

  /// Calls `body(index, count)` in parallel, with each row's first index and its length.
  template <class Body>
  void for_each_row(const Body& body) const {
    const std::int64_t cost = std::min(length_, size_);
    parallel_for(count_of(loop_sizes_), cost, [&](std::int64_t begin, std::int64_t end) {
      Dims counters = index_at(begin, loop_sizes_);
      Dims index = counters;
      for (std::int64_t row = begin; row < end; ++row, advance(counters, loop_sizes_)) {
        for (int loop = 0; loop < counters.size(); ++loop) {
          index[static_cast<int>(loop_dims_[loop])] = counters[loop];
        }
        index[dim_] *= length_;
        body(index, std::min(length_, size_ - index[dim_]));
      }
    });
  }

 private:
  int dim_;
  /// Of out along `dim_`, and of a whole row.
  std::int64_t size_ = 0;
  std::int64_t length_ = row_capacity;
  /// The dimension that each loop runs through, outermost first, and the loops' trip counts.
  Dims loop_dims_;
  Dims loop_sizes_;
};

}  // namespace gemmet::detail::cpu
