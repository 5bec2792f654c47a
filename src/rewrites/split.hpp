#pragma once

#include "plan/planner.hpp"

namespace gemmet::detail {

/// Runs a product once for each index of its smallest batch dimension.
Offer split_batch(const Problem& problem, const Planner& planner);

/// Cuts a product or a convolution into pieces whose operands fit 32-bit offsets.
Offer split_huge(const Problem& problem, const Planner& planner);

/// `whole`, unless it was refused for its workspace: then the problem in tiles that need less.
Offer or_tiled(Offer whole, const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail
