#pragma once

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Copies lines that start anywhere into aligned ones, and fills those up with zeros. Sizes and
/// strides are in bytes, and there are under 2^31 vectors.
struct Realignment {
  Formula formula;
  int length = 0;
  int lines = 0;
  std::int64_t stride = 0;
  Divisor out_vectors;
  int out_lines = 0;
  std::int64_t out_stride = 0;
  bool is_independent = false;
  bool precedes_independent = false;
};

Launcher<Realignment> realignment_launcher();

}  // namespace gemmet::detail::cuda::kernels
