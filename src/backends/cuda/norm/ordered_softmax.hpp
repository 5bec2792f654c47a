#pragma once

#include "backends/cuda/norm/rows.hpp"

namespace gemmet::detail::cuda::kernels {

/// A row has a thread for each of its vectors, or else a whole block.
Launcher<SoftmaxParams> ordered_softmax_launcher(const SoftmaxParams& params, DType dtype);

}  // namespace gemmet::detail::cuda::kernels
