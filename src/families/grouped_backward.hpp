#pragma once

// grouped_matmul's backward pass, and the two steps that it adds to the forward product.

#include "families/grouped_matmul.hpp"

namespace gemmet::detail {

template <class T>
struct GroupedBackwardOperands {
  T x{};
  T w{};
  T ends{};
  T dout{};
  T bias{};
  T gate{};
  T gate_bias{};
  T take{};
  T put{};
  T row_weights{};
  T residual{};
  T dx{};
  T dw{};
  T dbias{};
  T dgate{};
  T dgate_bias{};
  T drow_weights{};
  T dresidual{};

  static constexpr auto declaration() {
    using Self = GroupedBackwardOperands;
    constexpr Use optional = Use::read | Use::optional;
    constexpr Use gradient = Use::written | Use::optional;
    constexpr Use of_parameter = Use::read | gradient | Use::accumulates;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::w, "w", Use::read),
                      declare(&Self::ends, "ends", Use::read | Use::indices),
                      declare(&Self::dout, "dout", Use::read | Use::upstream),
                      declare(&Self::bias, "bias", optional),
                      declare(&Self::gate, "gate", optional),
                      declare(&Self::gate_bias, "gate_bias", optional),
                      declare(&Self::take, "take", optional | Use::indices),
                      declare(&Self::put, "put", optional | Use::indices),
                      declare(&Self::row_weights, "row_weights", optional),
                      declare(&Self::residual, "residual", optional),
                      declare(&Self::dx, "dx", gradient),
                      declare(&Self::dw, "dw", of_parameter),
                      declare(&Self::dbias, "dbias", of_parameter),
                      declare(&Self::dgate, "dgate", of_parameter),
                      declare(&Self::dgate_bias, "dgate_bias", of_parameter),
                      declare(&Self::drow_weights, "drow_weights", gradient),
                      declare(&Self::dresidual, "dresidual", gradient)};
  }
};

/// The inputs are GroupedMatmulProblem's, with dense weights. There may be no group and no row.
/// No gradient is empty. Those of the biases and the residual have rank 2, and size 1 where their
/// operand was broadcast.
struct GroupedBackwardProblem final : ProblemOf<GroupedBackwardProblem, GroupedBackwardOperands,
                                                NoValues, Tunable::no, Ranks::own> {
  Activation activation;
  bool accumulate = false;

  std::int64_t rows() const { return take ? take.size(0) : x.size(0); }

  const char* name() const override { return "grouped_matmul_backward"; }
  void attributes(AttributeVisitor& visit) override {
    visit("activation", activation);
    visit("accumulate", accumulate);
  }
};

template <class T>
struct GroupedRowsOperands {
  T ends{};
  T take{};
  T put{};
  T row_weights{};
  T x{};
  T dout{};
  /// The products by w and by the gate, with their biases, in the accumulator's dtype.
  T u{};
  T z{};
  T taken{};
  T du{};
  T dz{};
  /// The same before they are rounded. They may be u and z.
  T wide_du{};
  T wide_dz{};
  T drow_weights{};

  static constexpr auto declaration() {
    using Self = GroupedRowsOperands;
    constexpr Use input = Use::read | Use::optional;
    constexpr Use output = Use::written | Use::optional;
    return std::array{declare(&Self::ends, "ends", Use::read | Use::indices),
                      declare(&Self::take, "take", input | Use::indices),
                      declare(&Self::put, "put", input | Use::indices),
                      declare(&Self::row_weights, "row_weights", input),
                      declare(&Self::x, "x", Use::read),
                      declare(&Self::dout, "dout", Use::read),
                      declare(&Self::u, "u", input),
                      declare(&Self::z, "z", input),
                      declare(&Self::taken, "taken", output),
                      declare(&Self::du, "du", output),
                      declare(&Self::dz, "dz", output),
                      declare(&Self::wide_du, "wide_du", output),
                      declare(&Self::wide_dz, "wide_dz", output),
                      declare(&Self::drow_weights, "drow_weights", Use::read | output)};
  }
};

/// A pass over the product's rows before the last end, which checks every index. `taken` gets the
/// rows of x that the product read. The others get the gradients of u, z and the row weights. All
/// are 0 for a row that `put` skips, and so is drow_weights past the last end.
struct GroupedRowsProblem final
    : ProblemOf<GroupedRowsProblem, GroupedRowsOperands, NoValues, Tunable::no, Ranks::own> {
  Activation activation;
  /// For drow_weights.
  bool accumulate = false;

  std::int64_t rows() const { return take ? take.size(0) : x.size(0); }
  bool differentiates() const { return du || dz || wide_du || wide_dz || drow_weights; }

  const char* name() const override { return "grouped_rows"; }
  void attributes(AttributeVisitor& visit) override {
    visit("activation", activation);
    visit("accumulate", accumulate);
  }
};

using GroupedRowsArguments = ArgumentsFor<GroupedRowsProblem>;

template <class T>
struct GroupedOuterOperands {
  T a{};
  T b{};
  T ends{};
  T out{};

  static constexpr auto declaration() {
    using Self = GroupedOuterOperands;
    return std::array{declare(&Self::a, "a", Use::read | Use::optional),
                      declare(&Self::b, "b", Use::read),
                      declare(&Self::ends, "ends", Use::read | Use::indices),
                      declare(&Self::out, "out", Use::read | Use::written)};
  }
};

/// out[g] = a^T b over the rows of group g: a GEMM whose k is read from `ends`. a is `[rows, m]`, b
/// is `[rows, n]` of the same dtype, and out is `[groups, m, n]`, of that or its accumulator's.
///
/// An absent a is one column of ones, and out then has any dtype of the same accumulator.
struct GroupedOuterProblem final
    : ProblemOf<GroupedOuterProblem, GroupedOuterOperands, NoValues, Tunable::no, Ranks::own> {
  bool accumulate = false;

  const char* name() const override { return "grouped_outer"; }
  void attributes(AttributeVisitor& visit) override { visit("accumulate", accumulate); }
};

using GroupedOuterArguments = ArgumentsFor<GroupedOuterProblem>;

}  // namespace gemmet::detail
