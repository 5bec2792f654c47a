#pragma once

#include "families/epilogue.hpp"
#include "families/window.hpp"

namespace gemmet::detail {

template <class T>
struct ConvOperands {
  T x{};
  T w{};
  T bias{};
  T residual{};
  T out{};

  static constexpr auto declaration() {
    using Self = ConvOperands;
    return std::array{
        declare(&Self::x, "x", Use::read, "a"), declare(&Self::w, "w", Use::read, "b"),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written)};
  }
};

/// The cross-correlation of the image x with the filter w, with an Epilogue. It has two or three
/// spatial dimensions, and x is not empty. A stride, a dilation or trailing padding that has no
/// effect has been made plain.
struct ConvProblem final : ProblemOf<ConvProblem, ConvOperands, Scalars, Tunable::yes> {
  Window window;
  std::int64_t groups = 1;
  Epilogue epilogue;
  Precision precision = Precision::strict;

  const char* name() const override { return "conv"; }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;

  /// The window's axis along `dim`, with the filter's taps.
  WindowAxis axis(int dim) const {
    WindowAxis own = window.at(dim);
    own.taps = w.size(dim);
    return own;
  }
};

using ConvArguments = ArgumentsFor<ConvProblem>;

/// The window as vendors take it: lists with one number a spatial dimension.
struct WindowLists {
  Dims stride;
  Dims dilation;
  Dims before;
  Dims after;
};
WindowLists lists_of(const ConvProblem& problem);

/// Multiplications and additions.
double operation_count(const ConvProblem& problem);

}  // namespace gemmet::detail
