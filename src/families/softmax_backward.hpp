#pragma once

#include "families/softmax.hpp"

namespace gemmet::detail {

template <class T>
struct SoftmaxBackwardOperands {
  T out{};
  T dout{};
  T lengths{};
  T dx{};

  static constexpr auto declaration() {
    using Self = SoftmaxBackwardOperands;
    return std::array{declare(&Self::out, "out", Use::read | Use::in_place),
                      declare(&Self::dout, "dout", Use::read | Use::upstream | Use::in_place),
                      declare(&Self::lengths, "lengths", Use::read | Use::optional | Use::indices),
                      declare(&Self::dx, "dx", Use::written)};
  }
};

/// dx = scale * out * (dout - sum(out * dout)), or scale * (dout - exp(out) * sum(dout)) for the
/// logarithm, with dimensions as in a SoftmaxProblem.
struct SoftmaxBackwardProblem final
    : ProblemOf<SoftmaxBackwardProblem, SoftmaxBackwardOperands, SoftmaxValues>,
      SoftmaxForm {
  const char* name() const override { return is_log ? "log_softmax_backward" : "softmax_backward"; }
  void attributes(AttributeVisitor& visit) override { visit_form(visit); }
  void simplify() override { merge_masked_rows(lockstep_of(*this)); }
};

using SoftmaxBackwardArguments = ArgumentsFor<SoftmaxBackwardProblem>;

}  // namespace gemmet::detail
