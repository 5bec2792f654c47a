#pragma once

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct RedoParams : AttentionParams {
  static constexpr int most_key_parts = 32;

  /// The largest magnitude in each part of each head of k.
  float* largest_keys = nullptr;
  int key_parts = 1;
};

/// Follows a vendor's kernel, and does again each query whose result is not finite, or whose scores
/// may be too large for it. q, k and out are f16 or bf16 in aligned vectors, dense and not packed.
Launcher<RedoParams> redo_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
