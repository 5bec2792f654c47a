#pragma once

#include "families/packed_matmul.hpp"
#include "tune/fused_matmul_oracle.hpp"
#include "tune/packed_sample.hpp"

namespace gemmet::detail {

class PackedMatmulOracle final : public FusionsOracle<PackedMatmulProblem> {
 public:
  PackedMatmulOracle(const PackedMatmulProblem& problem, Device device)
      : FusionsOracle(problem),
        device_(device),
        b_(problem.packing.format, problem.a.size(-1), problem.order.present, 0) {
    if (!problem.gate) return;
    gate_.emplace(problem.packing.gate_format, problem.a.size(-1), problem.gate_order.present, 1,
                  problem.packing.gate_differs ? 1 : 0);
  }

  std::vector<std::byte> contents(std::size_t position) const override {
    switch (position) {
      case P::position_of("b"): return b_.bytes();
      case P::position_of("order"): return b_.order_bytes();
      case P::position_of("packed_gate"): return gate_->bytes();
      case P::position_of("gate_order"): return gate_->order_bytes();
      default: return {};
    }
  }

  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override {
    Lines lines{problem(), operands};
    const auto weights_of = [&](const PackedSample& sample) {
      return [weights = sample.weights(index[-1], device_, problem().a.dtype)](std::int64_t) {
        return std::span{weights};
      };
    };
    reference::FusedMatmul::Weights gate;
    if (gate_) gate = weights_of(*gate_);
    return reference::FusedMatmul{*lines.row(P::position_of("a"), index), weights_of(b_), gate,
                                  *operands.view_at(position, index),
                                  options_at(operands, lines, index)}({0, 0});
  }

 private:
  using P = PackedMatmulProblem;

  Device device_;
  PackedSample b_;
  std::optional<PackedSample> gate_;
};

}  // namespace gemmet::detail
