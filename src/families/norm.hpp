#pragma once

// The row norms. Every operand has x's shape, and x's dtype or its accumulator's.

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
  T scale{};
  T bias{};
  T out{};
  T mean{};
  T inverse_deviation{};

  static constexpr auto declaration() {
    using Self = RowNormOperands;
    return std::array{
        declare(&Self::x, "x", Use::read | Use::in_place),
        declare(&Self::scale, "scale", Use::read | Use::optional),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::out, "out", Use::written),
        declare(&Self::mean, "mean", Use::written | Use::optional),
        declare(&Self::inverse_deviation, "inverse_deviation", Use::written | Use::optional)};
  }
};

/// Layer norm or RMS norm. The dimensions that make a row are merged where they can be, and so are
/// those that count rows.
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
};

using RowNormArguments = ArgumentsFor<RowNormProblem>;

}  // namespace gemmet::detail
