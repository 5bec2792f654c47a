#pragma once

#include "families/channel_norm.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// The rule for kernels that take any strides. Going across an operand's order, they would take one
/// element from each cache line, and staging is then faster.
template <class P>
bool are_ordered_alike(const P& problem, const DeviceTraits& /*device*/) {
  const int along = is_channels_last(problem.x) ? 1 : 2;
  return all_images(problem, [&](const Operand& one) { return std::abs(one.stride(along)) <= 4; });
}

/// Copies the operands of x's shape that are not dense in x's order. P is either channel norm.
template <class P>
Offer stage_channel_norm(const P& problem, const Planner& planner);

/// Writes the gradient of a broadcast residual whole, in the accumulator's dtype, and then sums it.
Offer sum_dresidual(const ChannelNormBackwardProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
