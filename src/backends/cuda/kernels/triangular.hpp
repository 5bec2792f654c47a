#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// One triangle of out = a. The formula has the operands.
struct TriangleCopy {
  Formula formula;
  Each<std::int64_t> row_strides;
  Each<std::int64_t> column_strides;
  std::int64_t size = 0;
  bool is_upper = false;
  bool skips_diagonal = false;
};

/// The dtype is f32, f64, c64 or c128.
cudaError_t copy_triangle(const TriangleCopy& work, DType dtype, const Target& target,
                          cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
