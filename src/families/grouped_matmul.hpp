#pragma once

#include <gemmet/activation.hpp>

#include "core/strides.hpp"
#include "families/packing.hpp"
#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

template <class T>
struct GroupedMatmulOperands {
  T x{};
  T w{};
  T ends{};
  T out{};
  T bias{};
  T gate{};
  T gate_bias{};
  T take{};
  T put{};
  T row_weights{};
  T residual{};
  T order{};
  T gate_order{};

  static constexpr auto declaration() {
    using Self = GroupedMatmulOperands;
    constexpr Use optional = Use::read | Use::optional;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::w, "w", Use::read),
                      declare(&Self::ends, "ends", Use::read | Use::indices),
                      declare(&Self::out, "out", Use::written),
                      declare(&Self::bias, "bias", optional),
                      declare(&Self::gate, "gate", optional),
                      declare(&Self::gate_bias, "gate_bias", optional),
                      declare(&Self::take, "take", optional | Use::indices),
                      declare(&Self::put, "put", optional | Use::indices),
                      declare(&Self::row_weights, "row_weights", optional),
                      declare(&Self::residual, "residual", optional | Use::in_place),
                      declare(&Self::order, "order", optional),
                      declare(&Self::gate_order, "gate_order", optional)};
  }
};

/// x is `[tokens, k]`, and w and the gate are `[groups, k, n]` or packed. The biases are
/// `[groups, n]`, and share a dtype, which like out's is x's or its accumulator's.
///
/// An end below the one before it or above the rows is out of range, as is a `take` that is no row
/// of x. Rows past the last end are 0, and their entries of take, put and row_weights are not read.
///
/// A GPU's product kernels take no put, row_weights or residual: a rewrite adds a pass for those.
struct GroupedMatmulProblem final
    : ProblemOf<GroupedMatmulProblem, GroupedMatmulOperands, NoValues, Tunable::yes, Ranks::own> {
  Activation activation;
  Packing packing;

  std::int64_t groups() const { return ends.size(0); }
  /// Of the product, before any put.
  std::int64_t rows() const { return take ? take.size(0) : x.size(0); }
  bool combines() const { return put || row_weights || residual; }

  const char* name() const override { return "grouped_matmul"; }
  void attributes(AttributeVisitor& visit) override {
    visit("activation", activation);
    packing.attributes(visit);
  }
  void simplify() override {
    if (x.size(1) > 0) return;
    // Their pointers are null, which no offset may move.
    for (Operand* input : {&x, &w, &gate}) input->strides = filled(input->rank(), 0);
  }
};

using GroupedMatmulArguments = ArgumentsFor<GroupedMatmulProblem>;

inline bool is_packed(const GroupedMatmulProblem& problem) { return problem.packing.is_packed(); }

}  // namespace gemmet::detail
