#pragma once

// What the Hopper kernel of attention's backward pass is told.

#include "backends/cuda/attention/backward/tensor_params.hpp"
#include "backends/cuda/attention/hopper/params.hpp"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// A job has two tiles, one for each consumer warpgroup.
inline constexpr int hopper_job_rows_log = tile_rows_log + 1;

struct HopperParams : TensorParams {
  /// The queries' side and then the keys'. Of each, the operand of q k^T and then that of dout v^T.
  hopper_attention::HeadMap maps[2][2];
};

/// All the launches, for the size, options and source of dq that `params` has. Null if the kernel
/// cannot be loaded.
Launcher<WithLoops<HopperParams>> hopper_f16_launcher(const TensorParams& params);
Launcher<WithLoops<HopperParams>> hopper_bf16_launcher(const TensorParams& params);

}  // namespace gemmet::detail::cuda::kernels::attention_backward
