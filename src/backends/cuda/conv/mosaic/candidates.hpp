#pragma once

// Depthwise and grouped 16-bit layers and their gradients on tensor cores, with any strides. P is a
// convolution or a transposed one, with at most a bias, or a filter gradient, which may also be in
// f32.

#include <string>
#include <vector>

#include "families/conv_training.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

template <class P>
Offer mosaic_conv(const P& problem, const Planner& planner);
/// Its tilings.
template <class P>
std::vector<std::string> mosaic_variants(const P& problem, const Planner& planner);

/// Whether dx and dw are all that is wanted of a convolution with no activation.
bool is_pair_of_products(const ConvBackwardProblem& problem);
/// Both of those in one pass over dout, for a stride of 1 and channels-last images.
Offer mosaic_backward(const ConvBackwardProblem& problem, const Planner& planner);
std::vector<std::string> mosaic_backward_variants(const ConvBackwardProblem& problem,
                                                  const Planner& planner);

bool mosaic_conv_pays(const ConvProblem& problem, const DeviceTraits& device);
bool mosaic_transpose_pays(const ConvTransposeProblem& problem, const DeviceTraits& device);
bool mosaic_filter_gradient_pays(const FilterGradientProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
