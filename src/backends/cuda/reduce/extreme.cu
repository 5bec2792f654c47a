#include "backends/cuda/reduce/kernels.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

Kernels extreme_kernels(DType dtype) { return kernels_of<Extreme>(dtype); }

}  // namespace gemmet::detail::cuda::kernels::over_axes
