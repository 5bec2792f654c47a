#pragma once

#include "families/norm.hpp"

namespace gemmet::detail {

template <class T>
struct RowNormBackwardOperands {
  T x{};
  T residual{};
  T scale{};
  T dout{};
  T dsum{};
  T dx{};
  T dresidual{};
  T dscale{};
  T dbias{};
  /// These two are only checked. A problem has the sum as its x.
  T bias{};
  T sum{};

  static constexpr auto declaration() {
    using Self = RowNormBackwardOperands;
    constexpr Use parameter_gradient = Use::read | Use::written | Use::optional | Use::accumulates;
    return std::array{
        declare(&Self::x, "x", Use::read),
        declare(&Self::residual, "residual", Use::read | Use::optional),
        declare(&Self::scale, "scale", Use::read | Use::optional),
        declare(&Self::dout, "dout", Use::read | Use::upstream | Use::in_place),
        declare(&Self::dsum, "dsum", Use::read | Use::optional | Use::in_place),
        declare(&Self::dx, "dx", Use::written | Use::optional),
        declare(&Self::dresidual, "dresidual", Use::written | Use::optional | Use::overwrites),
        declare(&Self::dscale, "dscale", parameter_gradient),
        declare(&Self::dbias, "dbias", parameter_gradient),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::sum, "sum", Use::read | Use::optional)};
  }
};

/// The gradients of a layer norm or an RMS norm of x + residual. Every operand has x's shape, and
/// a gradient is summed along the dimensions in which its stride is 0. Every operand is f64, or
/// each is f32 or one and the same 16-bit float.
struct RowNormBackwardProblem final
    : ProblemOf<RowNormBackwardProblem, RowNormBackwardOperands, NormValues> {
  bool is_rms = false;
  int row_rank = 1;
  bool accumulate = false;

  const char* name() const override { return is_rms ? "rms_norm_backward" : "layer_norm_backward"; }
  void attributes(AttributeVisitor& visit) override {
    visit("rms", is_rms);
    visit("row_rank", row_rank);
    visit("accumulate", accumulate);
  }
  void simplify() override { row_rank = merge_rows(lockstep_of(*this), row_rank); }

  /// Those that kernels read or write by rows. Some may be absent.
  std::array<const Operand*, 7> column_operands() const {
    return {&x, &residual, &scale, &dout, &dsum, &dx, &dresidual};
  }
  /// How many dimensions count rows.
  int outer_rank() const { return x.rank() - row_rank; }
  bool has_parameter_gradients() const { return dscale || dbias; }
  /// A group is the rows that share their parameters: all, unless those vary with the batch.
  bool counts_groups(int dim) const {
    return dim < outer_rank() &&
           (scale.stride(dim) != 0 || dscale.stride(dim) != 0 || dbias.stride(dim) != 0);
  }
  /// Whether `gradient` is summed along `dim`.
  bool sums(const Operand& gradient, int dim) const {
    return gradient && x.size(dim) > 1 && gradient.stride(dim) == 0;
  }
  /// Whether dscale and dbias have an element for each column of each group, as kernels need.
  bool has_plain_parameters() const {
    for (int dim = 0; dim < x.rank(); ++dim) {
      const bool is_kept = dim >= outer_rank() || counts_groups(dim);
      if (is_kept && (sums(dscale, dim) || sums(dbias, dim))) return false;
    }
    return true;
  }
  bool sums_dresidual() const {
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (sums(dresidual, dim)) return true;
    }
    return false;
  }
  bool is_plain() const { return has_plain_parameters() && !sums_dresidual(); }
};

using RowNormBackwardArguments = ArgumentsFor<RowNormBackwardProblem>;

}  // namespace gemmet::detail
