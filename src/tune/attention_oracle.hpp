#pragma once

#include <gemmet/attention.hpp>

#include "families/attention.hpp"
#include "tune/oracle.hpp"

namespace gemmet::detail {

/// Options that reduce to the problem's band, with the usual scale and softcap. It sets no view.
AttentionOptions options_of(const AttentionProblem& problem);
/// The memory of an operand of indices, from its lowest element on. Sequences are as long as they
/// can be, packed ones are equal, and pages are shuffled.
std::vector<std::byte> valid_indices(const AttentionProblem& problem, std::size_t position);

class AttentionOracle final : public Oracle {
 public:
  AttentionOracle(const AttentionProblem& problem, Device /*device*/)
      : problem_(problem), options_(options_of(problem)) {}

  AnyValues values() const override;
  std::vector<std::byte> contents(std::size_t position) const override;
  double input(std::size_t position, Distribution distribution, double uniform) const override;
  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override;
  double cost() const override;
  std::vector<Probe> probes(const HostOperands& operands,
                            std::span<const Dims> sampled) const override;

 private:
  const AttentionProblem& problem_;
  AttentionOptions options_;
};

}  // namespace gemmet::detail
