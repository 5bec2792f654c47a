#pragma once

// Every operand has x's shape, and x's dtype or its accumulator's.

#include "families/norm.hpp"

namespace gemmet::detail {

template <class T>
struct BatchNormOperands {
  T x{};
  T scale{};
  T bias{};
  T out{};
  T mean{};
  T variance{};

  static constexpr auto declaration() {
    using Self = BatchNormOperands;
    return std::array{declare(&Self::x, "x", Use::read | Use::in_place),
                      declare(&Self::scale, "scale", Use::read | Use::optional),
                      declare(&Self::bias, "bias", Use::read | Use::optional),
                      declare(&Self::out, "out", Use::written),
                      declare(&Self::mean, "mean", Use::read),
                      declare(&Self::variance, "variance", Use::read)};
  }
};

/// Batch norm for inference, with dimensions as an element-wise problem's.
struct BatchNormProblem final : ProblemOf<BatchNormProblem, BatchNormOperands, NormValues> {
  const char* name() const override { return "batch_norm"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

using BatchNormArguments = ArgumentsFor<BatchNormProblem>;

}  // namespace gemmet::detail
