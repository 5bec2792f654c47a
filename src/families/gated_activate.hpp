#pragma once

#include "plan/arguments.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

template <class T>
struct GatedActivateOperands {
  T x{};
  T gate{};
  T bias{};
  T gate_bias{};
  T out{};

  static constexpr auto declaration() {
    using Self = GatedActivateOperands;
    return std::array{declare(&Self::x, "x", Use::read | Use::in_place),
                      declare(&Self::gate, "gate", Use::read | Use::in_place),
                      declare(&Self::bias, "bias", Use::read | Use::optional),
                      declare(&Self::gate_bias, "gate_bias", Use::read | Use::optional),
                      declare(&Self::out, "out", Use::written)};
  }
};

/// out = activation(gate + gate_bias) * (x + bias). Every operand has out's shape, and the
/// dimensions are merged where they can be. x and gate share a dtype, which is out's or its
/// accumulator's. The biases have out's, and come only with inputs of the accumulator's.
struct GatedActivateProblem final : ProblemOf<GatedActivateProblem, GatedActivateOperands> {
  Activation activation;

  const char* name() const override { return "gated_activate"; }
  void attributes(AttributeVisitor& visit) override { visit("activation", activation); }
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

using GatedActivateArguments = ArgumentsFor<GatedActivateProblem>;

}  // namespace gemmet::detail
