// What cuBLAS's syrk and trsm need done beforehand.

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

template <class T>
__global__ void write_scalars(const __grid_constant__ Formula formula) {
  wait_for_earlier_kernels();
  if (threadIdx.x >= 2) return;
  static_cast<T*>(formula.data.out)[threadIdx.x] =
      value_of<T>(threadIdx.x == 0 ? formula.alpha : formula.beta);
}

template <class Use>
cudaError_t with_blas_type(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::f32: return use(float{});
    case DType::f64: return use(double{});
    case DType::c64: return use(Complex<float>{});
    default: return use(Complex<double>{});
  }
}

}  // namespace

cudaError_t copy_triangle(const TriangleCopy& work, DType dtype, const Target& target,
                          cudaStream_t stream) {
  return with_blas_type(dtype, [&](auto element) {
    return launch(copy_columns<decltype(element)>, grid_for(work.size), 0, target, stream, work);
  });
}

cudaError_t store_scalars(const Formula& formula, DType dtype, const Target& target,
                          cudaStream_t stream) {
  return with_blas_type(dtype, [&](auto element) {
    return launch(write_scalars<decltype(element)>, 1, 0, target, stream, formula);
  });
}

}  // namespace gemmet::detail::cuda::kernels
