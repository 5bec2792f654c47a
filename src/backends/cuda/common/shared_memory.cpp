#include "backends/cuda/common/shared_memory.hpp"

#include "vendor/cuda_api.hpp"

namespace gemmet::detail::cuda::kernels {

int opt_in_shared_bytes() {
  int device = 0;
  int bytes = 0;
  vendor::cuda::check(cudaGetDevice(&device), "cudaGetDevice");
  vendor::cuda::check(
      cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
      "cudaDeviceGetAttribute");
  return bytes;
}

bool card_allows(int status, const char* call) {
  switch (status) {
    case cudaSuccess: return true;
    case cudaErrorInvalidValue:
    case cudaErrorInvalidClusterSize:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidPtx:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
    case cudaErrorNotSupported: cudaGetLastError(); return false;
    default: vendor::cuda::fail(static_cast<cudaError_t>(status), call);
  }
}

}  // namespace gemmet::detail::cuda::kernels
