#pragma once

#include <algorithm>
#include <cmath>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/fused_matmul.hpp"
#include "reference/fused_matmul.hpp"
#include "tune/host_operands.hpp"

namespace gemmet::detail {

class FusedMatmulOracle final : public Oracle {
 public:
  FusedMatmulOracle(const FusedMatmulProblem& problem, Device /*device*/) : problem_(problem) {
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
    // Never 0, so that every addend counts.
    return distribution == Distribution::fractions
               ? uniform
               : std::copysign(std::ceil(2 * std::abs(uniform)), uniform);
  }

  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override {
    const std::int64_t k = problem_.a.size(-1);
    std::vector<std::vector<std::byte>> storage;
    // A copy of an operand's elements along `dim`, as a column.
    const auto line = [&](std::size_t of, Dims at, int dim) -> std::optional<ConstView> {
      const Operand& operand = problem_.operand(of);
      if (!operand) return std::nullopt;
      std::vector<std::byte>& bytes = storage.emplace_back();
      for (at[dim] = 0; at[dim] < k; ++at[dim]) {
        const std::byte* const element = operands.element(of, offset_of(at, operand.strides));
        bytes.insert(bytes.end(), element, element + bytes_of(operand.dtype));
      }
      return host_matrix(bytes.data(), operand, k, 1);
    };
    const auto row = [&](std::size_t of, const Dims& at) -> std::optional<ConstView> {
      const std::optional<ConstView> column = line(of, at, -1);
      return column ? std::optional{column->t()} : std::nullopt;
    };
    MatmulOptions options{.alpha = values_.alpha.value,
                          .beta = values_.beta.value,
                          .bias = operands.view_at(P::position_of("bias"), index),
                          .residual = operands.view_at(P::position_of("residual"), index),
                          .activation = problem_.epilogue.activation,
                          .precision = problem_.precision,
                          .gate = line(P::position_of("gate"), index, -2),
                          .gate_bias = operands.view_at(P::position_of("gate_bias"), index)};
    if (problem_.norm != NormKind::none) {
      options.norm = {row(P::position_of("norm.scale"), index),
                      row(P::position_of("norm.bias"), index), values_.epsilon,
                      problem_.norm == NormKind::layer};
    }
    std::optional<ConstView> b = line(P::position_of("b"), index, -2);
    if (problem_.gating > Gating::apart) {
      Dims in_second_half = index;
      in_second_half[-1] += problem_.out.size(-1);
      options.gate = line(P::position_of("b"), in_second_half, -2);
      if (problem_.gating == Gating::first_half) std::swap(b, options.gate);
    }
    return reference::FusedMatmul{*row(P::position_of("a"), index), *b,
                                  *operands.view_at(position, index), options}({0, 0});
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

 private:
  using P = FusedMatmulProblem;

  const P& problem_;
  FusedMatmulValues values_;
};

}  // namespace gemmet::detail
