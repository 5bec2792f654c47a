#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels {

int opt_in_shared_bytes() {
  int device = 0;
  int bytes = 0;
  if (cudaGetDevice(&device) != cudaSuccess ||
      cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device) !=
          cudaSuccess) {
    cudaGetLastError();
  }
  return bytes;
}

}  // namespace gemmet::detail::cuda::kernels
