#pragma once

#include <algorithm>

#include "plan/arguments.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

struct NormValues {
  double epsilon = 0;
};

/// As `merge_rows`. A batch-invariant row keeps its order, which its sums follow.
int merge_norm_rows(Problem& problem, int row_rank);

template <class T>
struct RowNormOperands {
  T x{};
  T residual{};
  T scale{};
  T bias{};
  T out{};
  T sum{};
  T mean{};
  T inverse_deviation{};

  static constexpr auto declaration() {
    using Self = RowNormOperands;
    return std::array{
        declare(&Self::x, "x", Use::read | Use::in_place),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::scale, "scale", Use::read | Use::optional),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::out, "out", Use::written),
        declare(&Self::sum, "sum", Use::written | Use::optional | Use::overwrites),
        declare(&Self::mean, "mean", Use::written | Use::optional),
        declare(&Self::inverse_deviation, "inverse_deviation", Use::written | Use::optional)};
  }
};

/// Layer norm or RMS norm. The dimensions that make a row are merged where they can be, and so are
/// those that count rows. Every operand has x's shape. All are f64, or each is f32 or one and the
/// same 16-bit float. The norm is of x + residual as `sum` holds it, or without that, as the
/// accumulator does.
struct RowNormProblem final : ProblemOf<RowNormProblem, RowNormOperands, NormValues> {
  bool is_rms = false;
  /// How many of the last dimensions make a row.
  int row_rank = 1;

  const char* name() const override { return is_rms ? "rms_norm" : "layer_norm"; }
  void attributes(AttributeVisitor& visit) override {
    visit("rms", is_rms);
    visit("row_rank", row_rank);
  }
  void simplify() override { row_rank = merge_norm_rows(*this, row_rank); }

  /// The operands that have a value for each column. Some may be absent.
  std::array<const Operand*, 6> column_operands() const {
    return {&x, &residual, &scale, &bias, &out, &sum};
  }
  bool has_contiguous_rows() const {
    const auto is_strided = [](const Operand* one) { return *one && one->stride(-1) != 1; };
    return row_rank == 1 && std::ranges::none_of(column_operands(), is_strided);
  }
};

/// Whether it has a residual, or an operand whose dtype is neither x's nor, but for out, its
/// accumulator's.
bool is_fused_norm(const RowNormProblem& problem);

using RowNormArguments = ArgumentsFor<RowNormProblem>;

}  // namespace gemmet::detail
