#include "backends/cpu/common/traversal.hpp"

#include "core/integers.hpp"

namespace gemmet::detail::cpu {

RowTraversal::RowTraversal(const Operand& input, const Operand& out)
    : dim_(out.rank() - 1), loop_dims_(row_major_order(out.rank())) {
  if (dim_ > 0 && out.size(dim_) <= 16 && out.size(dim_ - 1) >= 4 * out.size(dim_)) {
    // A row's setup costs as much as dozens of elements, so the longer dimension is taken.
    --dim_;
  } else if (input.stride(dim_) != 0) {
    // A transposition takes short rows, with the input's contiguous dimension as the innermost
    // loop, so that each of its cache lines is used whole.
    const int contiguous = static_cast<int>(order_of(input.shape, input.strides)[dim_]);
    if (contiguous != dim_) {
      length_ = 32;
      std::rotate(loop_dims_.begin() + contiguous, loop_dims_.begin() + contiguous + 1,
                  loop_dims_.end());
    }
  }
  size_ = out.size(dim_);
  Dims rows = out.shape;
  rows[dim_] = divide_up(size_, length_);
  loop_sizes_ = permuted(rows, loop_dims_);
}

}  // namespace gemmet::detail::cpu
