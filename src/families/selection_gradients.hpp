#pragma once

// The gradients of the operations that pick elements: amax and amin, top_k, and gather.

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct ExtremeGradientOperands {
  T x{};
  T out{};
  T dout{};
  T dx{};

  static constexpr auto declaration() {
    using Self = ExtremeGradientOperands;
    return std::array{declare(&Self::x, "x", Use::read | Use::in_place),
                      declare(&Self::out, "out", Use::read),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::dx, "dx", Use::written)};
  }
};

/// The elements of x that equal out share dout. Those two have x's rank, as in ReduceProblem.
struct ExtremeGradientProblem final : ProblemOf<ExtremeGradientProblem, ExtremeGradientOperands> {
  const char* name() const override { return "extreme_gradient"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
};

template <class T>
struct IndexGradientOperands {
  T indices{};
  T dout{};
  T dx{};

  static constexpr auto declaration() {
    using Self = IndexGradientOperands;
    return std::array{
        declare(&Self::indices, "indices", Use::read | Use::indices),
        declare(&Self::dout, "dout", Use::read | Use::upstream),
        declare(&Self::dx, "dx", Use::read | Use::written | Use::optional | Use::accumulates)};
  }
};

/// dx is 0 but where a row's indices, which are distinct, place dout along the last dimension.
struct TopKGradientProblem final : ProblemOf<TopKGradientProblem, IndexGradientOperands> {
  const char* name() const override { return "top_k_backward"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
};

/// dout is the slices and dx the table of an IndexingProblem. dx may be f32 beside 16 bits.
struct GatherGradientProblem final : ProblemOf<GatherGradientProblem, IndexGradientOperands> {
  int axis = 0;
  bool accumulate = false;

  const char* name() const override { return "gather_backward"; }
  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("accumulate", accumulate);
  }
};

}  // namespace gemmet::detail
