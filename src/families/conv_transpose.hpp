#pragma once

#include "families/conv.hpp"

namespace gemmet::detail {

/// The transpose of a convolution as a map of its image, with an Epilogue. It is also conv's data
/// gradient (dgrad), where x is dout and out is dx. Along each axis, and within each group,
///
///   result[n, k, i * stride + tap * dilation - before] += x[n, c, i] * w[c, k, tap]
///
/// x is `[N, C, ...]`, w is `[C, K / groups, ...]` and out is `[N, K, ...]`, with two or three
/// spatial dimensions. None is empty. Dtypes, bias and residual are as in ConvProblem. Any stride
/// may be negative, as w's are for a flipped filter.
///
/// The window is that of the convolution which takes out to x, made plain as in ConvProblem.
/// `before` is never negative. `after` is only if an output padding of a stride or more has made
/// out too large for that convolution. A pixel that no tap reaches has a result of 0.
///
/// A NaN in x reaches only the outputs that depend on it. One in w may reach all of its channel k.
struct ConvTransposeProblem final
    : ProblemOf<ConvTransposeProblem, ConvOperands, Scalars, Tunable::yes> {
  Window window;
  std::int64_t groups = 1;
  Epilogue epilogue;
  Precision precision = Precision::strict;

  const char* name() const override { return "conv_transpose"; }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;

  /// The window's axis along `dim`, with the filter's taps.
  WindowAxis axis(int dim) const {
    WindowAxis own = window.at(dim);
    own.taps = w.size(dim);
    return own;
  }
  /// Whether a convolution of out has x's shape, as vendors ask.
  bool transposes_a_conv() const;
};

using ConvTransposeArguments = ArgumentsFor<ConvTransposeProblem>;

/// The bare convolution that it transposes, from out's layout to x's.
ConvProblem forward_of(const ConvTransposeProblem& problem);

/// Multiplications and additions.
double operation_count(const ConvTransposeProblem& problem);

}  // namespace gemmet::detail
