#pragma once

#include <algorithm>
#include <cmath>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/fused_matmul.hpp"
#include "reference/fused_matmul.hpp"
#include "tune/host_operands.hpp"

namespace gemmet::detail {

/// What dense and packed weights share.
template <class P>
class FusionsOracle : public Oracle {
 public:
  explicit FusionsOracle(const P& problem) : problem_(problem) {
    values_.epsilon = 1e-5;
    if (problem.epilogue.alpha != ScalarUse::none) values_.alpha.value = 0.75;
    if (problem.epilogue.beta != ScalarUse::none) values_.beta.value = -0.5;
  }

  AnyValues values() const override { return AnyValues{values_}; }
  /// A norm's reference takes several passes in extended precision.
  double cost() const override { return 8 * static_cast<double>(problem_.a.size(-1)); }
  bool ignores(std::size_t position) const override {
    return position == P::position_of("out") && problem_.epilogue.beta == ScalarUse::none;
  }

  double input(std::size_t /*position*/, Distribution distribution, double uniform) const override {
    return small_input(distribution, uniform);
  }

  /// NaN in the first sample's row of a, which must not reach the next.
  std::vector<Probe> probes(const HostOperands& /*operands*/,
                            std::span<const Dims> sampled) const override {
    const Dims& index = sampled.front();
    Dims below = index;
    below[-2] = std::min(index[-2] + 1, problem_.out.size(-2) - 1);
    const std::int64_t offset = offset_of(without(index, index.size() - 1), problem_.a.strides);
    return {{P::position_of("a"), offset, std::nan(""), {index, below}}};
  }

 protected:
  /// Copies of k elements of operands, which last as long as it does.
  struct Lines {
    const P& problem;
    const HostOperands& operands;
    std::vector<std::vector<std::byte>> storage{};

    std::optional<ConstView> column(std::size_t of, Dims at, int dim = -2) {
      const Operand& operand = problem.operand(of);
      if (!operand) return std::nullopt;
      const std::int64_t k = problem.a.size(-1);
      std::vector<std::byte>& bytes = storage.emplace_back();
      for (at[dim] = 0; at[dim] < k; ++at[dim]) {
        const std::byte* const element = operands.element(of, offset_of(at, operand.strides));
        bytes.insert(bytes.end(), element, element + bytes_of(operand.dtype));
      }
      return host_matrix(bytes.data(), operand, k, 1);
    }
    std::optional<ConstView> row(std::size_t of, const Dims& at) {
      const std::optional<ConstView> line = column(of, at, -1);
      return line ? std::optional{line->t()} : std::nullopt;
    }
  };

  const P& problem() const { return problem_; }

  /// Those of one output, but for its gate.
  MatmulOptions options_at(const HostOperands& operands, Lines& lines, const Dims& index) const {
    MatmulOptions options{.alpha = values_.alpha.value,
                          .beta = values_.beta.value,
                          .bias = operands.view_at(P::position_of("bias"), index),
                          .residual = operands.view_at(P::position_of("residual"), index),
                          .activation = problem_.epilogue.activation,
                          .gate_bias = operands.view_at(P::position_of("gate_bias"), index)};
    if (problem_.norm != NormKind::none) {
      options.norm = {lines.row(P::position_of("norm.scale"), index),
                      lines.row(P::position_of("norm.bias"), index), values_.epsilon,
                      problem_.norm == NormKind::layer};
    }
    return options;
  }

 private:
  const P& problem_;
  FusedMatmulValues values_;
};

class FusedMatmulOracle final : public FusionsOracle<FusedMatmulProblem> {
 public:
  FusedMatmulOracle(const FusedMatmulProblem& problem, Device /*device*/)
      : FusionsOracle(problem) {}

  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override {
    using P = FusedMatmulProblem;
    Lines lines{problem(), operands};
    MatmulOptions options = options_at(operands, lines, index);
    options.precision = problem().precision;
    options.gate = lines.column(P::position_of("gate"), index);
    std::optional<ConstView> b = lines.column(P::position_of("b"), index);
    if (problem().gating > Gating::apart) {
      Dims in_second_half = index;
      in_second_half[-1] += problem().out.size(-1);
      options.gate = lines.column(P::position_of("b"), in_second_half);
      if (problem().gating == Gating::first_half) std::swap(b, options.gate);
    }
    return reference::FusedMatmul{*lines.row(P::position_of("a"), index), *b,
                                  *operands.view_at(position, index), options}({0, 0});
  }
};

}  // namespace gemmet::detail
