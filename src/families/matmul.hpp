#pragma once

#include "families/epilogue.hpp"

namespace gemmet::detail {

template <class T>
struct MatmulOperands {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T out{};
  T a_scale{};
  T b_scale{};

  static constexpr auto declaration() {
    using Self = MatmulOperands;
    return std::array{
        declare(&Self::a, "a", Use::read),
        declare(&Self::b, "b", Use::read),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written),
        declare(&Self::a_scale, "a_scale", Use::read | Use::optional, "c"),
        declare(&Self::b_scale, "b_scale", Use::read | Use::optional, "d")};
  }
};

/// A batched GEMM with an Epilogue. a is [batch..., m, k] and b is [batch..., k, n], both broadcast
/// to out's batch, and k is not 0. Batch dimensions are merged where they can be, and those that
/// only add rows or columns have become them.
///
/// With FP8 or i8 inputs each accumulator is multiplied by a_scale and b_scale, which have out's
/// shape. An i32 out takes the bare accumulators.
struct MatmulProblem final : ProblemOf<MatmulProblem, MatmulOperands, Scalars, Tunable::yes> {
  Epilogue epilogue;
  Precision precision = Precision::strict;

  const char* name() const override;
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;
};

using MatmulArguments = ArgumentsFor<MatmulProblem>;

/// Whether the inputs are FP8 or i8. Those have candidates of their own.
bool is_scaled(const MatmulProblem& problem);
/// Multiplications and additions.
double operation_count(const MatmulProblem& problem);

}  // namespace gemmet::detail
