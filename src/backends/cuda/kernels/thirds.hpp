#pragma once

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Writes each f32 matrix of a as three of bf16 that add up to it: the low, the high and the middle
/// part, in the order that the product takes them. Their lines are dense, and whole vectors.
struct Thirds {
  Formula formula;
  std::int64_t length = 0;
  Divisor vectors;
  Divisor lines;
  std::int64_t matrices = 0;
  std::int64_t element_stride = 0;
  std::int64_t line_stride = 0;
  std::int64_t matrix_stride = 0;
};

Launcher<Thirds> thirds_launcher();

}  // namespace gemmet::detail::cuda::kernels
