#pragma once

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Follows a vendor's kernel under a causal mask, for f16 or bf16, and does again each query whose
/// result is not finite. A head's last query has met every key that any other has, so a head whose
/// last result is finite costs one row's reading.
Launcher<AttentionParams> redo_causal_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
