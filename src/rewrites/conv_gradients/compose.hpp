#pragma once

#include "families/conv_training.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail {

/// A backward pass as one problem for each gradient, after any pass for the activation.
Offer compose_backward(const ConvBackwardProblem& problem, const Planner& planner);

/// The recipes for a convolution's backward pass, and for a forward pass that keeps its
/// preactivation. They serve any back end.
void add_conv_training_recipes(CandidateTable& table);

}  // namespace gemmet::detail
