#pragma once

// P is ConvTransposeProblem or FilterGradientProblem.

#include <string>
#include <vector>

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// One of cuDNN's precompiled dgrad or wgrad engines, for dense operands and no epilogue.
template <class P>
Offer cudnn_gradient(const P& problem, const Planner& planner);
template <class P>
std::vector<std::string> cudnn_gradient_variants(const P& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
