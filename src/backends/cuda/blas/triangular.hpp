#pragma once

#include <cuda_runtime_api.h>

#include <gemmet/dtype.hpp>

#include "backends/cuda/blas/matrix_strides.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// One triangle of out = a.
struct CopyTriangleParams {
  const void* a = nullptr;
  void* out = nullptr;
  RowColumnStrides a_strides;
  RowColumnStrides out_strides;
  std::int64_t size = 0;
  bool is_upper = false;
  bool skips_diagonal = false;
  bool conjugates = false;
};

/// The dtype is f32, f64, c64 or c128.
cudaError_t copy_triangle(const CopyTriangleParams& params, DType dtype, const Target& target,
                          cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
