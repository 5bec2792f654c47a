#pragma once

// matmul in training. Operands and attributes are as in FusedMatmulProblem. With a gate,
// `preactivation` is the gate's product and `factor` is b's.

#include "families/fused_matmul.hpp"

namespace gemmet::detail {

template <class T>
struct KeepingMatmulOperands {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T out{};
  T gate{};
  T gate_bias{};
  T norm_scale{};
  T norm_bias{};
  T preactivation{};
  T factor{};

  static constexpr auto declaration() {
    using Self = KeepingMatmulOperands;
    constexpr Use input = Use::read | Use::optional;
    return std::array{
        declare(&Self::a, "a", Use::read),
        declare(&Self::b, "b", Use::read),
        declare(&Self::bias, "bias", input),
        declare(&Self::residual, "residual", input | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written),
        declare(&Self::gate, "gate", input),
        declare(&Self::gate_bias, "gate_bias", input),
        declare(&Self::norm_scale, "norm.scale", input),
        declare(&Self::norm_bias, "norm.bias", input),
        declare(&Self::preactivation, "preactivation", Use::written),
        declare(&Self::factor, "preactivation", Use::written | Use::optional, "factor")};
  }
};

/// A product that also stores its activation's input.
struct KeepingMatmulProblem final
    : ProblemOf<KeepingMatmulProblem, KeepingMatmulOperands, FusedMatmulValues> {
  Epilogue epilogue;
  Precision precision = Precision::strict;
  NormKind norm = NormKind::none;

  const char* name() const override { return "matmul"; }
  void attributes(AttributeVisitor& visit) override {
    epilogue.attributes(visit);
    visit("precision", precision, precision_names);
    visit("norm", norm, norm_names);
  }
  void simplify() override {
    fold_batch_into_rows(
        {&out, &a, &b, &bias, &residual, &gate, &gate_bias, &preactivation, &factor}, b, gate);
    for (Operand* vector : {&norm_scale, &norm_bias}) shape_as_row(*vector, out.rank());
  }
};

template <class T>
struct MatmulGradientOperands {
  T a{};
  T b{};
  T bias{};
  T residual{};
  T gate{};
  T gate_bias{};
  T norm_scale{};
  T norm_bias{};
  T preactivation{};
  T factor{};
  T dout{};
  T da{};
  T db{};
  T dbias{};
  T dresidual{};
  T dgate{};
  T dgate_bias{};
  T dnorm_scale{};
  T dnorm_bias{};

  static constexpr auto declaration() {
    using Self = MatmulGradientOperands;
    constexpr Use input = Use::read | Use::optional;
    constexpr Use gradient = Use::written | Use::optional;
    constexpr Use parameter = gradient | Use::read | Use::accumulates;
    return std::array{declare(&Self::a, "a", Use::read),
                      declare(&Self::b, "b", Use::read),
                      declare(&Self::bias, "bias", input),
                      declare(&Self::residual, "residual", input),
                      declare(&Self::gate, "gate", input),
                      declare(&Self::gate_bias, "gate_bias", input),
                      declare(&Self::norm_scale, "norm.scale", input),
                      declare(&Self::norm_bias, "norm.bias", input),
                      declare(&Self::preactivation, "preactivation", input),
                      declare(&Self::factor, "preactivation", input, "factor"),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::da, "da", gradient),
                      declare(&Self::db, "db", parameter),
                      declare(&Self::dbias, "dbias", parameter),
                      declare(&Self::dresidual, "dresidual", gradient),
                      declare(&Self::dgate, "dgate", parameter),
                      declare(&Self::dgate_bias, "dgate_bias", parameter),
                      declare(&Self::dnorm_scale, "dnorm_scale", parameter),
                      declare(&Self::dnorm_bias, "dnorm_bias", parameter)};
  }
};

/// Every operand has dout's rank. A gradient has size 1 where its operand was broadcast. There is
/// no beta.
struct MatmulGradientProblem final
    : ProblemOf<MatmulGradientProblem, MatmulGradientOperands, FusedMatmulValues> {
  Epilogue epilogue;
  Precision precision = Precision::strict;
  NormKind norm = NormKind::none;
  bool accumulate = false;

  const char* name() const override { return "matmul_backward"; }
  void attributes(AttributeVisitor& visit) override {
    epilogue.attributes(visit);
    visit("precision", precision, precision_names);
    visit("norm", norm, norm_names);
    visit("accumulate", accumulate);
  }
};

}  // namespace gemmet::detail
