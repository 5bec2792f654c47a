#pragma once

// Fills in the backward kernels' Params: partly at planning, and the rest at each run.

#include <cmath>

#include "backends/common/attention_loops_bind.hpp"
#include "backends/cuda/attention/backward/params.hpp"
#include "families/attention_backward.hpp"

namespace gemmet::detail::cuda {

kernels::attention_backward::RowTiles row_tiles(const AttentionBackwardProblem& problem,
                                                bool of_keys, int rows_log);

/// The part that is known at planning.
kernels::attention_backward::Params kernel_params(const AttentionBackwardProblem& problem);
/// Adds a run's scalars and pointers.
void bind(kernels::attention_backward::Params& params, const AttentionBackwardArguments& arguments);

template <class OfKernel>
kernels::attention_backward::WithLoops<OfKernel> with_loops(
    const OfKernel& params, const AttentionBackwardProblem& problem) {
  attention_loops::Params loops = attention_loops::params_of(problem, false);
  loops.redoes = true;
  return {params, loops};
}
void bind(kernels::attention_backward::WithLoops<kernels::attention_backward::Params>& params,
          const AttentionBackwardArguments& arguments);

/// Whether an ordinary score may overflow on its way from a dot product times this. Tensor-core
/// kernels give minus infinity a weight of 0 unseen, and let a softcap take either infinity.
inline bool hides_overflow(double factor) {
  return factor != 0 && (std::abs(factor) < 0x1p-96 || std::abs(factor) > 0x1p96);
}

}  // namespace gemmet::detail::cuda
