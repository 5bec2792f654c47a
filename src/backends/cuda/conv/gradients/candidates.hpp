#pragma once

// The ways that an NVIDIA GPU runs a transposed convolution and a convolution's gradients.

#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

void add_conv_gradient_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
