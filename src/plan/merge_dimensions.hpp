#pragma once

// Coalescing: dimensions that every operand walks with one stride become one.

#include <array>

#include "plan/problem.hpp"

namespace gemmet::detail {

/// Operands of one rank that move together. The first is the output.
class Lockstep {
 public:
  explicit Lockstep(Operand* output) { push_back(output); }
  void push_back(Operand* operand) { operands_[size_++] = operand; }
  Operand* front() const { return operands_.front(); }
  Operand* const* begin() const { return operands_.data(); }
  Operand* const* end() const { return begin() + size_; }

 private:
  /// A family may add one that has strides but no memory.
  std::array<Operand*, max_operands + 1> operands_{};
  std::size_t size_ = 0;
};

/// A problem's operands that are present. A backward pass's dout stands in for an absent output.
Lockstep lockstep_of(Problem& problem);

bool can_merge(const Operand& operand, int outer, int inner);
void merge(Operand& operand, int outer, int inner);
void erase(Operand& operand, int dim);

/// Sorts the first `count` dimensions by the output's strides and merges them. Returns how many are
/// left of them.
int merge_leading_dimensions(const Lockstep& operands, int count);
/// The same for all dimensions. At least one remains.
void merge_all_dimensions(const Lockstep& operands);
/// Merges the last `row_rank` dimensions and, apart from them, those before. Returns the rank that
/// a row then has.
int merge_rows(const Lockstep& operands, int row_rank);

}  // namespace gemmet::detail
