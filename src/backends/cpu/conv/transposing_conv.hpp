#pragma once

// A channels-last convolution on a batch of small channels-first images. Each worker transposes a
// few at a time, convolves them and transposes the results, all within its own cache.

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

/// The convolution of one worker's copies. There is none unless x and out are dense f32 in that
/// layout, out is not read, and there are images enough to share among the workers.
std::optional<ConvProblem> transposed_share_of(const ConvProblem& problem);

/// `convolve` is a plan of `share` that uses one thread and no workspace.
PlanPtr transposing_conv(const ConvProblem& problem, const ConvProblem& share, PlanPtr convolve);

}  // namespace gemmet::detail::cpu
