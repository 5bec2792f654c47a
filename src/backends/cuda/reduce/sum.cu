#include "backends/cuda/reduce/kernels.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

Kernels sum_kernels(DType dtype) { return kernels_of<Sum>(dtype); }

}  // namespace gemmet::detail::cuda::kernels::over_axes
