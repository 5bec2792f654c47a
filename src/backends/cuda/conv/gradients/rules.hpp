#pragma once

// The rules of the dense gradients' candidates. Their numbers come from an H100.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// Whether gemmet's forward kernels beat cuDNN's dgrad, though the filter is copied for them.
bool forward_kernels_pay(const ConvTransposeProblem& problem, const DeviceTraits& device);
/// Whether the phases of a stride should share channels-last copies of the images.
bool shared_copies_pay(const ConvTransposeProblem& problem, const DeviceTraits& device);

bool folding_pays(const FilterGradientProblem& problem, const DeviceTraits& device);
/// Whether it is a GEMM whose operands need no copy, or a cheap one.
bool plain_gemm_pays(const FilterGradientProblem& problem, const DeviceTraits& device);
/// Whether tensor cores repay copies of the images. cuDNN makes the same ones, more slowly.
bool channels_last_pays(const FilterGradientProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
