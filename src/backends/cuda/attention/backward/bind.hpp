#pragma once

// Fills in the backward kernels' Params: partly at planning, and the rest at each run.

#include "backends/cuda/attention/backward/params.hpp"
#include "families/attention_backward.hpp"

namespace gemmet::detail::cuda {

kernels::attention_backward::RowTiles row_tiles(const AttentionBackwardProblem& problem,
                                                bool of_keys, int rows_log);

/// The part that is known at planning.
kernels::attention_backward::Params kernel_params(const AttentionBackwardProblem& problem);
/// Adds a run's scalars and pointers.
void bind(kernels::attention_backward::Params& params, const AttentionBackwardArguments& arguments);

}  // namespace gemmet::detail::cuda
