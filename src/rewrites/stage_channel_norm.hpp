#pragma once

#include "families/channel_norm.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Copies the operands of x's shape that are not dense in x's order. P is either channel norm.
template <class P>
Offer stage_channel_norm(const P& problem, const Planner& planner);

/// Writes the gradient of a broadcast residual whole, in the accumulator's dtype, and then sums it.
Offer sum_dresidual(const ChannelNormBackwardProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
