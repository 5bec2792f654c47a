#pragma once

#include "backends/common/attention_loops_params.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct AttentionLoopsParams : attention_loops::Params {
  IndexFault fault;
};

cudaError_t launch_attention_loops(const AttentionLoopsParams& params, const Target& target,
                                   cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
