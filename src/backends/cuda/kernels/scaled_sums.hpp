#pragma once

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// A product of FP8 or i8 with a thread for each output. If a is f32 or i32 it holds the sums:
/// of i8, in `depth` parts each.
struct ScaledSums {
  Formula formula;
  Each<DType> dtypes;
  Nest outputs;
  std::int64_t depth = 0;
  std::int64_t a_depth_stride = 0;
  std::int64_t b_depth_stride = 0;
  bool is_integer = false;
};

Launcher<ScaledSums> scaled_sums_launcher();

}  // namespace gemmet::detail::cuda::kernels
