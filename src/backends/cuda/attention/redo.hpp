#pragma once

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Follows a vendor's kernel, and does again each query whose result is not finite. out is f16 or
/// bf16 in aligned vectors, and its queries are not packed.
Launcher<AttentionParams> redo_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
