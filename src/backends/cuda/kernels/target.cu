#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Built for the same cards as every other kernel.
__global__ void witness() {}

}  // namespace

Target probe(int device) {
  Target target;
  cudaFuncAttributes attributes{};
  target.has_kernels =
      cudaFuncGetAttributes(&attributes, witness) == cudaSuccess && attributes.ptxVersion >= 80 &&
      cudaDeviceGetAttribute(&target.multiprocessors, cudaDevAttrMultiProcessorCount, device) ==
          cudaSuccess;
  target.starts_early = target.has_kernels && attributes.ptxVersion >= 90;
  int has_clusters = 0;
  cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device);
  target.has_clusters = target.starts_early && has_clusters != 0;
  cudaGetLastError();
  return target;
}

}  // namespace gemmet::detail::cuda::kernels
