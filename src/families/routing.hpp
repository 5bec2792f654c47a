#pragma once

// What comes before and after the products of a mixture of experts.

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct RouteOperands {
  T choices{};
  T weights{};
  T ends{};
  T tokens{};
  T row_weights{};

  static constexpr auto declaration() {
    using Self = RouteOperands;
    return std::array{declare(&Self::choices, "choices", Use::read | Use::indices),
                      declare(&Self::weights, "weights", Use::read | Use::optional),
                      declare(&Self::ends, "ends", Use::written | Use::indices),
                      declare(&Self::tokens, "tokens", Use::written | Use::indices),
                      declare(&Self::row_weights, "row_weights", Use::written | Use::optional)};
  }
};

/// A stable counting sort of `choices`, `[tokens, top]`, which may be empty. weights and
/// row_weights come together, and share a real floating-point dtype.
struct RouteProblem final : ProblemOf<RouteProblem, RouteOperands> {
  const char* name() const override { return "route"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
};

using RouteArguments = ArgumentsFor<RouteProblem>;

template <class T>
struct CombineOperands {
  T x{};
  T ends{};
  T put{};
  T row_weights{};
  T residual{};
  T out{};

  static constexpr auto declaration() {
    using Self = CombineOperands;
    return std::array{
        declare(&Self::x, "x", Use::read),
        declare(&Self::ends, "ends", Use::read | Use::indices),
        declare(&Self::put, "put", Use::read | Use::optional | Use::indices),
        declare(&Self::row_weights, "row_weights", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::written)};
  }
};

/// Row t of out is the sum of row_weights[i] * x[i] over the rows i before the last end whose
/// put[i] is t, in ascending order, plus the residual. Without put, i goes to i. A negative put
/// skips its row. x is dense, `[rows, n]`, of the accumulator's dtype, and may be empty. The
/// residual has that dtype or out's.
struct CombineProblem final : ProblemOf<CombineProblem, CombineOperands> {
  const char* name() const override { return "combine"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
};

using CombineArguments = ArgumentsFor<CombineProblem>;

}  // namespace gemmet::detail
