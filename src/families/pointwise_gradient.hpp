#pragma once

#include "core/derivative.hpp"
#include "families/epilogue.hpp"

namespace gemmet::detail {

template <class T>
struct PointwiseGradientOperands {
  T x{};
  T y{};
  T dout{};
  T dx{};
  T dy{};
  T terms{};

  static constexpr auto declaration() {
    using Self = PointwiseGradientOperands;
    return std::array{
        declare(&Self::x, "x", Use::read | Use::optional | Use::in_place),
        declare(&Self::y, "y", Use::read | Use::optional | Use::in_place),
        declare(&Self::dout, "dout", Use::read | Use::upstream | Use::in_place),
        declare(&Self::dx, "dx", Use::read | Use::written | Use::accumulates),
        declare(&Self::dy, "dy", Use::written | Use::optional | Use::overwrites),
        declare(&Self::terms, "terms", Use::written | Use::optional | Use::overwrites)};
  }
};

/// dx = alpha * dout * derivative, summed over the dimensions in which dx alone has size 1, and
/// rounded once. So with Derivative::one it is a bias's gradient.
///
/// x and y have dout's shape. Every operand is f64, or each is f32 or one and the same 16-bit
/// float. The number in beta stands for an x or a y that the derivative needs and that is absent.
///
/// Two more outputs of dout's shape can share the pass. With no sum, dy is dout * activation(x).
/// With one, `terms` gets each dout * derivative, and what is summed is that as it was stored.
struct PointwiseGradientProblem final
    : ProblemOf<PointwiseGradientProblem, PointwiseGradientOperands, Scalars> {
  static constexpr std::array<std::string_view, 11> names{
      "one",     "activation", "activated", "reciprocal", "divisor", "maximum",
      "minimum", "exp",        "sqrt",      "rsqrt",      "equal"};

  Derivative derivative = Derivative::one;
  Activation activation;
  bool accumulate = false;

  const char* name() const override { return "pointwise_gradient"; }
  void attributes(AttributeVisitor& visit) override {
    visit("derivative", derivative, names);
    visit("activation", activation);
    visit("accumulate", accumulate);
  }
  void simplify() override;

  bool sums() const { return dx.shape != dout.shape; }
  /// What stands for an absent x or y.
  double number(const Scalars& values) const {
    return derivative == Derivative::activation ? 1 : values.beta.value.real();
  }
};

using PointwiseGradientArguments = ArgumentsFor<PointwiseGradientProblem>;

}  // namespace gemmet::detail
