#pragma once

// Level 1. x and y have one shape, whose dimensions are merged where they can be. Where several
// remain, rewrites/stage_vectors.hpp has the candidates.

#include "core/reductions.hpp"
#include "families/epilogue.hpp"

namespace gemmet::detail {

const char* name_of(Routine routine);

template <class T>
struct VectorReductionOperands {
  T x{};
  T y{};
  T result{};

  static constexpr auto declaration() {
    using Self = VectorReductionOperands;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::y, "y", Use::read | Use::optional),
                      declare(&Self::result, "result", Use::written)};
  }
};

/// asum, nrm2 or iamax of x, or dot of x and y. They may be empty. result has shape (1).
struct VectorReductionProblem final : ProblemOf<VectorReductionProblem, VectorReductionOperands> {
  Routine routine = Routine::asum;

  const char* name() const override { return name_of(routine); }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;
};

template <class T>
struct VectorUpdateOperands {
  T x{};
  T y{};

  static constexpr auto declaration() {
    using Self = VectorUpdateOperands;
    return std::array{
        declare(&Self::x, "x", Use::read | Use::optional | Use::in_place | Use::conjugate_in_place),
        declare(&Self::y, "y", Use::read | Use::written)};
  }
};

/// axpy, copy, or scal, which scales y and has no x. beta is not used.
struct VectorUpdateProblem final : ProblemOf<VectorUpdateProblem, VectorUpdateOperands, Scalars> {
  Routine routine = Routine::axpy;
  /// host or any.
  ScalarUse alpha = ScalarUse::host;

  const char* name() const override { return name_of(routine); }
  void attributes(AttributeVisitor& visit) override;
  void simplify() override;
};

template <class T>
struct SwapOperands {
  T x{};
  T y{};

  static constexpr auto declaration() {
    using Self = SwapOperands;
    return std::array{
        declare(&Self::x, "x", Use::read | Use::written | Use::in_place | Use::conjugate_in_place),
        declare(&Self::y, "y", Use::read | Use::written)};
  }
};

struct SwapProblem final : ProblemOf<SwapProblem, SwapOperands> {
  const char* name() const override { return "swap"; }
  void attributes(AttributeVisitor& /*visit*/) override {}
  void simplify() override;
};

using VectorReductionArguments = ArgumentsFor<VectorReductionProblem>;
using VectorUpdateArguments = ArgumentsFor<VectorUpdateProblem>;
using SwapArguments = ArgumentsFor<SwapProblem>;

}  // namespace gemmet::detail
