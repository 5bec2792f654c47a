// Stages one triangle of a matrix for cuBLAS's syrk and trsm.

#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "backends/cuda/kernels/triangular.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(block_threads)
    copy_columns(const __grid_constant__ TriangleCopy work) {
  const Formula& formula = work.formula;
  const int skipped = work.skips_diagonal ? 1 : 0;
  wait_for_earlier_kernels();
  for (std::int64_t column = blockIdx.x; column < work.size; column += gridDim.x) {
    const std::int64_t last = work.is_upper ? column - skipped : work.size - 1;
    for (std::int64_t row = (work.is_upper ? 0 : column + skipped) + threadIdx.x; row <= last;
         row += block_threads) {
      const T value = static_cast<const T*>(
          formula.data.a)[(row * work.row_strides.a) + (column * work.column_strides.a)];
      static_cast<T*>(
          formula.data.out)[(row * work.row_strides.out) + (column * work.column_strides.out)] =
          conjugated_if(formula.conjugate.a != formula.conjugate.out, value);
    }
  }
}

}  // namespace

cudaError_t copy_triangle(const TriangleCopy& work, DType dtype, const Target& target,
                          cudaStream_t stream) {
  return with_blas_type(dtype, [&](auto element) {
    return launch(copy_columns<decltype(element)>, grid_for(work.size), 0, target, stream, work);
  });
}

}  // namespace gemmet::detail::cuda::kernels
