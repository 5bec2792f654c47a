#pragma once

// The candidates that run convolutions' gradients on CUDA cores.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// For any dtype, window, groups and strides. It uses split-K as far as the workspace limit allows,
/// and runs with no workspace too.
Offer direct_filter_gradient(const FilterGradientProblem& problem, const Planner& planner);
/// For thin groups, where cuDNN is left with its generic engine.
bool direct_filter_gradient_pays(const FilterGradientProblem& problem, const DeviceTraits& device);

/// For 2-D layers in f32, with any strides. It has no reuse between a group's channels.
Offer sliding_filter_gradient(const FilterGradientProblem& problem, const Planner& planner);
bool sliding_pays(const FilterGradientProblem& problem, const DeviceTraits& device);

/// The data gradient of a strided 2-D depthwise layer in f32, where at most 3x3 taps reach a pixel.
Offer strided_depthwise(const ConvTransposeProblem& problem, const Planner& planner);

/// Whether a 2-D problem's epilogue is at most a bias for each filter, and its offsets fit 32 bits.
template <HasEpilogue P>
bool adds_only_a_bias(const P& problem) {
  const Operand& bias = problem.bias;
  return !problem.residual && !problem.epilogue.has_scalars() &&
         !problem.epilogue.has_activation() && bias.stride(0) == 0 && bias.stride(2) == 0 &&
         bias.stride(3) == 0 && !exceeds_int32(problem);
}

}  // namespace gemmet::detail::cuda
