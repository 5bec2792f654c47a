#pragma once

// The rules of the dense gradients' candidates. Their numbers come from an H100.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// Whether the phases of a stride should share channels-last copies of the images.
bool shared_copies_pay(const ConvTransposeProblem& problem, const DeviceTraits& device);
/// Whether to go on from padded, channels-last copies of all the operands.
bool padded_copies_pay(const ConvTransposeProblem& problem, const DeviceTraits& device);
bool padded_copies_pay(const FilterGradientProblem& problem, const DeviceTraits& device);
bool gemm_pays(const ConvTransposeProblem& problem, const DeviceTraits& device);
bool gemm_pays(const FilterGradientProblem& problem, const DeviceTraits& device);
/// Whether the forward kernels beat cuDNN's dgrad, though the filter is copied for them.
bool forward_kernels_pay(const ConvTransposeProblem& problem, const DeviceTraits& device);
/// Whether a grouped layer is better run as a convolution of x by dout.
bool forward_kernels_pay(const FilterGradientProblem& problem, const DeviceTraits& device);
bool folding_pays(const FilterGradientProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
