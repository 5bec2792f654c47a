#pragma once

// A convolution's gradients as forward convolutions.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// With the filter flipped and transposed. Under a stride, the pixels of out with one remainder (a
/// phase) meet only some of the taps, and each phase is a convolution of its own with a stride of
/// 1. So no inserted zeros are multiplied. It reads the filter where it lies, if the groups allow.
Offer transpose_as_conv(const ConvTransposeProblem& problem, const Planner& planner);
/// The same with a dense copy of each phase's filter, for kernels that do not pack their own.
Offer transpose_as_dense_conv(const ConvTransposeProblem& problem, const Planner& planner);

/// With the batch as channels, dout as the filters, and stride and dilation exchanged.
Offer filter_gradient_as_conv(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
