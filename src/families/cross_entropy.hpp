#pragma once

#include <gemmet/cross_entropy.hpp>

#include "plan/arguments.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

template <class T>
struct CrossEntropyOperands {
  T logits{};
  T targets{};
  T weight{};
  T dout{};
  T out{};
  T logsumexp{};
  T dlogits{};

  static constexpr auto declaration() {
    using Self = CrossEntropyOperands;
    return std::array{
        declare(&Self::logits, "logits", Use::read | Use::in_place),
        declare(&Self::targets, "targets", Use::read | Use::indices),
        declare(&Self::weight, "weight", Use::read | Use::optional),
        declare(&Self::dout, "dout", Use::read | Use::optional),
        declare(&Self::out, "out", Use::written | Use::optional),
        declare(&Self::logsumexp, "logsumexp", Use::written | Use::optional),
        declare(&Self::dlogits, "dlogits", Use::written | Use::optional | Use::overwrites)};
  }
};

struct CrossEntropyValues {
  std::int64_t ignore_index = 0;
  double label_smoothing = 0;
};

/// The loss, its gradient, or both. The backward pass has dout in place of out, and reads
/// logsumexp. Every operand has the logits' shape, with the classes last. There is at least one
/// row, but there may be no class.
struct CrossEntropyProblem final
    : ProblemOf<CrossEntropyProblem, CrossEntropyOperands, CrossEntropyValues> {
  LossReduction reduction = LossReduction::mean;
  bool smooths = false;
  /// The strides at which a row's offset is its target's place in row-major order.
  Dims place_strides;

  const char* name() const override { return dout ? "cross_entropy_backward" : "cross_entropy"; }
  void attributes(AttributeVisitor& visit) override {
    static constexpr std::array<std::string_view, 3> reductions{"mean", "sum", "none"};
    visit("reduction", reduction, reductions);
    visit("smooths", smooths);
    visit("place_strides", place_strides);
  }
  void simplify() override {
    Operand places{.present = true, .shape = logits.shape, .strides = place_strides};
    Lockstep all{&logits};
    for_each_operand(*this, [&](Operand& operand) {
      if (&operand != &logits) all.push_back(&operand);
    });
    all.push_back(&places);
    merge_rows(all, 1);
    place_strides = places.strides;
  }

  std::int64_t classes() const { return logits.size(-1); }
  /// Whether out is one number, made of all the rows' losses.
  bool sums_losses() const { return out && reduction != LossReduction::none; }
  /// Whether the targets' weights must be summed before any row's gradient is written.
  bool divides_gradient() const { return dlogits && reduction == LossReduction::mean; }
  /// Whether every class's weight is read, and not the target's alone.
  bool weighs_classes() const { return weight && smooths; }
  /// Smoothing with weights needs their sum too, so it reduces the row anyway.
  bool reads_logsumexp() const { return dout && logsumexp && !weighs_classes(); }
};

using CrossEntropyArguments = ArgumentsFor<CrossEntropyProblem>;

}  // namespace gemmet::detail
