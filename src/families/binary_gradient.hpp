#pragma once

#include "families/epilogue.hpp"

namespace gemmet::detail {

template <class T>
struct BinaryGradientOperands {
  T a{};
  T b{};
  T dout{};
  T da{};
  T db{};

  static constexpr auto declaration() {
    using Self = BinaryGradientOperands;
    constexpr Use gradient = Use::read | Use::written | Use::optional | Use::accumulates;
    return std::array{declare(&Self::a, "a", Use::read | Use::optional),
                      declare(&Self::b, "b", Use::read | Use::optional),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::da, "da", gradient), declare(&Self::db, "db", gradient)};
  }
};

/// `gated` is activation(a) * b, which with the identity is a product.
enum class Binary : std::uint8_t { add, subtract, gated, divide, maximum, minimum };

/// The gradients of a binary operation. a and b have dout's shape, and the number in beta stands
/// for an absent one. da and db have dout's rank, and size 1 where they are summed.
struct BinaryGradientProblem final
    : ProblemOf<BinaryGradientProblem, BinaryGradientOperands, Scalars> {
  static constexpr std::array<std::string_view, 6> names{"add",    "subtract", "gated",
                                                         "divide", "maximum",  "minimum"};

  Binary operation = Binary::add;
  Activation activation;
  bool accumulate = false;

  const char* name() const override { return "binary_gradient"; }
  void attributes(AttributeVisitor& visit) override {
    visit("operation", operation, names);
    visit("activation", activation);
    visit("accumulate", accumulate);
  }
};

}  // namespace gemmet::detail
