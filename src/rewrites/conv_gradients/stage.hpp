#pragma once

// Copies and passes that leave a convolution's gradient in the form that vendors take.
// P is ConvTransposeProblem or FilterGradientProblem.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether the images and the filter are all dense, aligned, and in `order`.
template <class P>
bool gradient_is_in_order(const P& problem, const Dims& order);

/// Copies the operands that are not dense in the order that most of the data is in.
template <class P>
Offer stage_gradient(const P& problem, const Planner& planner);
/// Copies the operands that tensor cores cannot read: those that are not channels-last, or whose
/// channels are not whole 16-byte vectors. Channels are padded with zeros, unless in groups.
template <class P>
Offer pad_gradient_channels(const P& problem, const Planner& planner);
/// Copies the images that are not channels-last, so that the phases of a stride share the copies.
Offer stage_channels_last(const ConvTransposeProblem& problem, const Planner& planner);

/// Runs the epilogue as a pass of its own, over unrounded sums.
Offer unfuse_gradient(const ConvTransposeProblem& problem, const Planner& planner);
Offer unfuse_gradient(const FilterGradientProblem& problem, const Planner& planner);

/// Leaves a problem with no padding, for vendors that refuse uneven or large ones: the result is
/// cropped from scratch, or x is copied into zeros.
Offer unpad_gradient(const ConvTransposeProblem& problem, const Planner& planner);
Offer unpad_gradient(const FilterGradientProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
