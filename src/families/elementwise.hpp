#pragma once

// Copies, fills and epilogue passes. Their dimensions follow out's order in memory, and are merged
// where they can be. At least one remains.

#include <array>
#include <optional>

#include "families/epilogue.hpp"
#include "plan/merge_dimensions.hpp"

namespace gemmet::detail {

template <class T>
struct CopyOperands {
  T x{};
  T out{};

  static constexpr auto declaration() {
    return std::array{
        declare(&CopyOperands::x, "x", Use::read | Use::in_place | Use::conjugate_in_place),
        declare(&CopyOperands::out, "out", Use::written)};
  }
};

/// out = x, converted to out's dtype. Where x is shorter than out, out is padded with zeros.
struct CopyProblem final : ProblemOf<CopyProblem, CopyOperands> {
  const char* name() const override { return "copy"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

template <class T>
struct FillOperands {
  T out{};

  static constexpr auto declaration() {
    return std::array{declare(&FillOperands::out, "out", Use::written)};
  }
};

/// One element's bytes, repeated.
using Pattern = std::array<std::byte, vector_bytes>;

struct FillValues {
  Pattern pattern{};
};

struct FillProblem final : ProblemOf<FillProblem, FillOperands, FillValues> {
  const char* name() const override { return "fill"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

template <class T>
struct EpilogueOperands {
  T x{};
  T bias{};
  T residual{};
  T out{};

  static constexpr auto declaration() {
    using Self = EpilogueOperands;
    return std::array{
        declare(&Self::x, "x", Use::read | Use::optional | Use::in_place),
        declare(&Self::bias, "bias", Use::read | Use::optional),
        declare(&Self::residual, "residual", Use::read | Use::optional | Use::in_place),
        declare(&Self::out, "out", Use::read | Use::written)};
  }
};

/// An Epilogue as a pass of its own. The result is x, which has out's dtype or its accumulator's,
/// or 0 if x is absent.
struct EpilogueProblem final : ProblemOf<EpilogueProblem, EpilogueOperands, Scalars> {
  Epilogue epilogue;

  const char* name() const override { return "epilogue"; }
  void attributes(AttributeVisitor& visit) override { epilogue.attributes(visit); }
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

template <class T>
struct ActivateOperands {
  T x{};
  T out{};

  static constexpr auto declaration() {
    return std::array{declare(&ActivateOperands::x, "x", Use::read | Use::in_place),
                      declare(&ActivateOperands::out, "out", Use::read | Use::written)};
  }
};

/// out = alpha * activation(x) + beta * out. Here the activation comes before the scalars.
struct ActivateProblem final : ProblemOf<ActivateProblem, ActivateOperands, Scalars> {
  Epilogue epilogue;

  const char* name() const override { return "activate"; }
  void attributes(AttributeVisitor& visit) override { epilogue.attributes(visit); }
  void simplify() override { merge_all_dimensions(lockstep_of(*this)); }
};

using CopyArguments = ArgumentsFor<CopyProblem>;
using FillArguments = ArgumentsFor<FillProblem>;
using EpilogueArguments = ArgumentsFor<EpilogueProblem>;
using ActivateArguments = ArgumentsFor<ActivateProblem>;

/// The dimension in which an input is contiguous, if that is not its last.
inline std::optional<int> transposed_dimension(const Operand& input) {
  if (!input || input.stride(-1) == 1) return std::nullopt;
  for (int dim = 0; dim + 1 < input.rank(); ++dim) {
    if (input.strides[dim] == 1) return dim;
  }
  return std::nullopt;
}

/// The epilogue of a GEMM or a convolution, with no x and in that problem's own dimensions.
template <HasEpilogue P>
EpilogueProblem epilogue_of(const P& problem) {
  EpilogueProblem pass;
  pass.named() = {.bias = problem.bias, .residual = problem.residual, .out = problem.out};
  pass.epilogue = problem.epilogue;
  return pass;
}

template <HasEpilogue P>
EpilogueArguments epilogue_of(const ArgumentsFor<P>& arguments) {
  EpilogueArguments pass;
  static_cast<Scalars&>(pass) = arguments;
  pass.data = {
      .bias = arguments.data.bias, .residual = arguments.data.residual, .out = arguments.data.out};
  return pass;
}

}  // namespace gemmet::detail
