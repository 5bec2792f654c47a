#pragma once

// Fills in kernels::AttentionParams: partly at planning, and the rest at each run.

#include "backends/cuda/attention/params.hpp"
#include "families/attention.hpp"

namespace gemmet::detail::cuda {

/// Its strides, with no address.
kernels::HeadArray head_array(const Operand& operand);

/// The part that is known at planning.
kernels::AttentionParams kernel_params(const AttentionProblem& problem);
/// Adds a run's scalars and pointers.
void bind(kernels::AttentionParams& params, const AttentionArguments& arguments);

}  // namespace gemmet::detail::cuda
