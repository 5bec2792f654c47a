#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail {

/// The recipes for a convolution's backward pass, and for a forward pass that keeps its
/// preactivation. They serve any back end.
void add_conv_training_recipes(CandidateTable& table);

}  // namespace gemmet::detail
