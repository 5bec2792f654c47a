#pragma once

#include "families/conv.hpp"

namespace gemmet::detail {

template <class T>
struct FilterGradientOperands {
  T x{};
  T dout{};
  T dw{};

  static constexpr auto declaration() {
    using Self = FilterGradientOperands;
    return std::array{declare(&Self::x, "x", Use::read), declare(&Self::dout, "dout", Use::read),
                      declare(&Self::dw, "dw", Use::read | Use::written)};
  }
};

/// A convolution's filter gradient (wgrad). Along each axis, and within each group,
///
///   sum[k, c, tap] += dout[n, k, i] * x[n, c, i * stride + tap * dilation - before]
///
/// and dw = alpha * sum, plus what it holds if `accumulate`, rounded once. Beta is not used.
///
/// Shapes and window are those of the ConvProblem from x and dw to dout, so there are two or three
/// spatial dimensions, no padding is negative, and no operand is empty. x and dout share a real
/// dtype, and dw has the same, or f32 beside 16 bits. Any stride may be negative, as dw's are for a
/// flipped filter. Atomics are allowed unless it is `deterministic`.
///
/// A NaN in x reaches only the weights that depend on it, so none from a pixel that no window
/// holds. Padding may be multiplied as zeros, so one in dout may reach all of its filter k.
struct FilterGradientProblem final
    : ProblemOf<FilterGradientProblem, FilterGradientOperands, Scalars, Tunable::yes> {
  Window window;
  std::int64_t groups = 1;
  /// With `none`, a run's alpha is 1.
  ScalarUse alpha = ScalarUse::none;
  bool accumulate = false;
  Precision precision = Precision::strict;

  const char* name() const override { return "filter_gradient"; }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;

  /// The window's axis along `dim`, with the filter's taps.
  WindowAxis axis(int dim) const {
    WindowAxis own = window.at(dim);
    own.taps = dw.size(dim);
    return own;
  }
  /// Whether dw is anything but the bare sum.
  bool has_epilogue() const { return alpha != ScalarUse::none || accumulate; }
};

using FilterGradientArguments = ArgumentsFor<FilterGradientProblem>;

/// The bare convolution whose gradient it is, with dw as w and dout as out.
ConvProblem forward_of(const FilterGradientProblem& problem);

/// Multiplications and additions.
double operation_count(const FilterGradientProblem& problem);

}  // namespace gemmet::detail
