#pragma once

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Each thread takes some neighbouring elements of `plane`, works out what their channels need,
/// and then meets those same channels at several places of `repeats`.
struct BatchNorm {
  Formula formula;
  /// Whether an operand has the accumulator's dtype rather than x's.
  Each<bool> is_wide;
  Nest plane;
  Nest::Dim repeats;
};

/// With `by_vectors`, each plane of x and of out is dense, in whole aligned vectors.
Launcher<BatchNorm> batch_norm_launcher(DType dtype, bool by_vectors);

}  // namespace gemmet::detail::cuda::kernels
