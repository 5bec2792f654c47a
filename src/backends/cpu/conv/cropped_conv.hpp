#pragma once

// On an image smaller than the filter, the outer taps meet only padding.

#include "families/conv.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cpu {

/// Cuts those taps from `w` and from the problem, whose trailing padding is then out of date.
void crop_filters(ConvProblem& problem, Ref& w);

/// Whether it has padding, but none that is left to the other taps.
bool crops_to_no_padding(const ConvProblem& problem, const DeviceTraits& device);

/// Runs such a convolution on the cropped filters. On one pixel that is a GEMV.
Offer cropped_conv(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
