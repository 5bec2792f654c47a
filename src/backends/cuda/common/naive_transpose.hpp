#pragma once

#include "families/conv_transpose.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// One thread an output, with no vendor library and no workspace.
Offer naive_transpose(const ConvTransposeProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
