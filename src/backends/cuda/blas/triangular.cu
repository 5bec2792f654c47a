// Stages one triangle of a matrix for cuBLAS's syrk and trsm.

#include "backends/cuda/blas/triangular.hpp"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(block_threads)
    copy_columns(const __grid_constant__ CopyTriangleParams params) {
  const int skipped = params.skips_diagonal ? 1 : 0;
  pdl_wait_and_trigger();
  for (std::int64_t column = blockIdx.x; column < params.size; column += gridDim.x) {
    const std::int64_t last = params.is_upper ? column - skipped : params.size - 1;
    for (std::int64_t row = (params.is_upper ? 0 : column + skipped) + threadIdx.x; row <= last;
         row += block_threads) {
      const T value = static_cast<const T*>(
          params.a)[(row * params.a_strides.row) + (column * params.a_strides.column)];
      static_cast<T*>(
          params.out)[(row * params.out_strides.row) + (column * params.out_strides.column)] =
          conjugated_if(params.conjugates, value);
    }
  }
}

}  // namespace

cudaError_t copy_triangle(const CopyTriangleParams& params, DType dtype, const Target& target,
                          cudaStream_t stream) {
  return with_blas_type(dtype, [&](auto element) {
    return launch(copy_columns<decltype(element)>, grid_for(params.size), 0, target, stream,
                  params);
  });
}

}  // namespace gemmet::detail::cuda::kernels
