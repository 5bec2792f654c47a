#include "backends/cuda/reduce/kernels.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

Kernels argmax_kernels(DType dtype) { return kernels_of<Argmax>(dtype); }

}  // namespace gemmet::detail::cuda::kernels::over_axes
