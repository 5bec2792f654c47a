#pragma once

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Copies rows of any alignment into 16-byte aligned ones, and pads out with zeros. A pitch is a
/// row stride in bytes. out has under 2^31 vectors.
struct RealignParams {
  const void* x = nullptr;
  void* out = nullptr;
  int row_bytes = 0;
  int rows = 0;
  std::int64_t pitch = 0;
  Divisor out_row_vectors;
  int out_rows = 0;
  std::int64_t out_pitch = 0;
  /// Whether it may overlap the previous kernel, and whether the next may overlap it.
  bool is_independent = false;
  bool precedes_independent = false;
};

Launcher<RealignParams> realign_launcher();

}  // namespace gemmet::detail::cuda::kernels
