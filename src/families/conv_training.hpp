#pragma once

// What training asks of conv and conv_transpose alike. Both families are recipes of plainer ones.

#include "families/conv.hpp"

namespace gemmet::detail {

/// The attributes of a ConvProblem, or if `transposed` of a ConvTransposeProblem.
struct ForwardConv {
  bool transposed = false;
  Window window;
  std::int64_t groups = 1;
  Epilogue epilogue;
  Precision precision = Precision::strict;

  void forward_attributes(AttributeVisitor& visit, int rank) {
    visit("transposed", transposed);
    window.attributes(visit, rank);
    visit("groups", groups);
    epilogue.attributes(visit);
    visit("precision", precision, precision_names);
  }
};

/// A problem of family Q with the window, groups and precision of `source`, and no operands.
template <class Q, class P>
Q with_geometry_of(const P& source) {
  Q problem;
  problem.window = source.window;
  problem.groups = source.groups;
  problem.precision = source.precision;
  problem.deterministic = source.deterministic;
  return problem;
}

template <class T>
struct PreactivationConvOperands {
  T x{};
  T w{};
  T bias{};
  T residual{};
  T out{};
  T preactivation{};

  static constexpr auto declaration() {
    using Self = PreactivationConvOperands;
    return std::array{
        declare(&Self::x, "x", Use::read),
        declare(&Self::w, "w", Use::read),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written),
        declare(&Self::preactivation, "preactivation", Use::written)};
  }
};

/// A forward call that also keeps what its activation is applied to. x may be empty.
struct PreactivationConvProblem final
    : ProblemOf<PreactivationConvProblem, PreactivationConvOperands, Scalars>,
      ForwardConv {
  const char* name() const override { return transposed ? "conv_transpose" : "conv"; }
  void attributes(AttributeVisitor& visit) override { forward_attributes(visit, out.rank()); }
};

template <class T>
struct ConvBackwardOperands {
  T x{};
  T w{};
  T bias{};
  T residual{};
  T preactivation{};
  T dout{};
  T dx{};
  T dw{};
  T dbias{};
  T dresidual{};

  static constexpr auto declaration() {
    using Self = ConvBackwardOperands;
    constexpr Use of_parameter = Use::read | Use::written | Use::optional | Use::accumulates;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::w, "w", Use::read),
                      declare(&Self::bias, "bias", Use::read | Use::optional),
                      declare(&Self::residual, "residual", Use::read | Use::optional),
                      declare(&Self::preactivation, "preactivation", Use::read | Use::optional),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::dx, "dx", Use::written | Use::optional),
                      declare(&Self::dw, "dw", of_parameter),
                      declare(&Self::dbias, "dbias", of_parameter),
                      declare(&Self::dresidual, "dresidual", Use::written | Use::optional)};
  }
};

/// The gradients of a forward call, whose x may be empty. bias and residual have dout's shape.
/// dbias and dresidual have its rank, and size 1 where they are sums. The epilogue has no beta.
struct ConvBackwardProblem final : ProblemOf<ConvBackwardProblem, ConvBackwardOperands, Scalars>,
                                   ForwardConv {
  bool accumulate = false;
  /// For a piece of a batch along which the residual is broadcast.
  bool accumulates_dresidual = false;

  const char* name() const override {
    return transposed ? "conv_transpose_backward" : "conv_backward";
  }
  void attributes(AttributeVisitor& visit) override {
    forward_attributes(visit, dout.rank());
    visit("accumulate", accumulate);
    visit("accumulates_dresidual", accumulates_dresidual);
  }
};

/// The part of a transposed convolution's out that its taps span, along one axis.
/// What an output padding adds beyond that has no part in the gradients of x and w.
inline std::int64_t trim_unreached(WindowAxis& axis, std::int64_t size) {
  const std::int64_t unreached = std::min<std::int64_t>(axis.after, 0);
  axis.after -= unreached;
  return size + unreached;
}

}  // namespace gemmet::detail
