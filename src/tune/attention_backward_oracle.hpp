#pragma once

#include "families/attention_backward.hpp"
#include "tune/oracle.hpp"

namespace gemmet::detail {

/// For dense 16-bit problems with at most a band. The formulas take out and logsumexp as they are
/// given, so those need not come from a forward pass.
class AttentionBackwardOracle final : public Oracle {
 public:
  AttentionBackwardOracle(const AttentionBackwardProblem& problem, Device /*device*/)
      : problem_(problem) {}

  AnyValues values() const override;
  double input(std::size_t position, Distribution distribution, double uniform) const override;
  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override;
  double cost() const override;
  std::vector<Probe> probes(const HostOperands& operands,
                            std::span<const Dims> sampled) const override;

 private:
  const AttentionBackwardProblem& problem_;
};

}  // namespace gemmet::detail
