#pragma once

#include "core/reduce_op.hpp"
#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct ReduceOperands {
  T x{};
  T out{};

  static constexpr auto declaration() {
    using Self = ReduceOperands;
    return std::array{declare(&Self::x, "x", Use::read), declare(&Self::out, "out", Use::written)};
  }
};

/// A reduction over axes. out has x's rank, and the axes that are reduced are those in which its
/// size is 1. Only for a sum or a mean may x be empty.
struct ReduceProblem final : ProblemOf<ReduceProblem, ReduceOperands> {
  static constexpr std::array<std::string_view, 5> names{"sum", "mean", "amax", "amin", "argmax"};

  ReduceOp operation = ReduceOp::sum;

  const char* name() const override { return names[static_cast<std::size_t>(operation)].data(); }
  void attributes(AttributeVisitor& visit) override { visit("operation", operation, names); }
};

using ReduceArguments = ArgumentsFor<ReduceProblem>;

}  // namespace gemmet::detail
