#pragma once

// A matmul by packed weights, with the norm and the gate of a fused one.

#include "families/fused_matmul.hpp"
#include "families/packing.hpp"

namespace gemmet::detail {

template <class T>
struct PackedMatmulOperands {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T out{};
  T gate{};
  T gate_bias{};
  T norm_scale{};
  T norm_bias{};
  T order{};
  T gate_order{};

  static constexpr auto declaration() {
    using Self = PackedMatmulOperands;
    return std::array{
        declare(&Self::a, "a", Use::read),
        declare(&Self::b, "b", Use::read),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written),
        declare(&Self::gate, "packed_gate", Use::read | Use::optional, "gate"),
        declare(&Self::gate_bias, "gate_bias", Use::read | Use::optional),
        declare(&Self::norm_scale, "norm.scale", Use::read | Use::optional, "norm_scale"),
        declare(&Self::norm_bias, "norm.bias", Use::read | Use::optional, "norm_bias"),
        declare(&Self::order, "order", Use::read | Use::optional),
        declare(&Self::gate_order, "gate_order", Use::read | Use::optional)};
  }
};

/// a is `[rows..., k]`, and out and its addends are `[rows..., n]`. The dimensions of the rows are
/// merged where they can be, down to one, and k is not 0. b and the gate are one matrix each. The
/// epilogue and the norm are as in FusedMatmulProblem.
struct PackedMatmulProblem final : ProblemOf<PackedMatmulProblem, PackedMatmulOperands,
                                             FusedMatmulValues, Tunable::yes, Ranks::own> {
  Epilogue epilogue;
  NormKind norm = NormKind::none;
  Packing packing;

  const char* name() const override { return "packed_matmul"; }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;
};

using PackedMatmulArguments = ArgumentsFor<PackedMatmulProblem>;

}  // namespace gemmet::detail
