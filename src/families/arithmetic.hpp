#pragma once

#include "core/arithmetic_math.hpp"
#include "plan/arguments.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

template <class T>
struct ArithmeticOperands {
  T a{};
  T b{};
  T out{};

  static constexpr auto declaration() {
    using Self = ArithmeticOperands;
    return std::array{declare(&Self::a, "a", Use::read | Use::optional | Use::in_place),
                      declare(&Self::b, "b", Use::read | Use::optional | Use::in_place),
                      declare(&Self::out, "out", Use::written)};
  }
};

struct ArithmeticValues {
  /// What stands for an absent input: the bytes of one element of out's accumulator dtype.
  std::array<std::byte, vector_bytes> number{};
};

/// out = a operation b. Every operand has out's shape and dtype, and the dimensions are merged
/// where they can be. A unary operation has no b.
struct ArithmeticProblem final
    : ProblemOf<ArithmeticProblem, ArithmeticOperands, ArithmeticValues> {
  static constexpr std::array<std::string_view, 10> names{
      "add", "subtract", "multiply", "divide", "maximum", "minimum", "exp", "log", "sqrt", "rsqrt"};

  Arithmetic operation = Arithmetic::add;

  const char* name() const override { return names[static_cast<std::size_t>(operation)].data(); }
  void attributes(AttributeVisitor& visit) override { visit("operation", operation, names); }
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

using ArithmeticArguments = ArgumentsFor<ArithmeticProblem>;

}  // namespace gemmet::detail
