#pragma once

#include "families/conv.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Whether a convolution's operands are as vendors' fused calls take them: all with their
/// dimensions in `order`, the filter and the bias dense, and the residual laid out like out.
/// Channels-last images may have gaps, in whole 16-byte vectors. Where 16-bit inputs give f32, the
/// images must be channels-last and dense.
bool conv_is_in_order(const ConvProblem& problem, const Dims& order);

/// Copies the operands that are not in the order that most of the data is in.
Offer stage_conv(const ConvProblem& problem, const Planner& planner);

/// Copies the operands that tensor cores cannot read: those that are not channels-last, or whose
/// channels are not whole 16-byte vectors. Channels are padded with zeros.
Offer pad_channels(const ConvProblem& problem, const Planner& planner);

/// Writes the window's padding out as zeros, for vendors that refuse uneven or large padding.
Offer pad_image(const ConvProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
