#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Built for the same cards as every other kernel.
__global__ void witness() {}

}  // namespace

cudaError_t probe(int device, Target& target) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, witness);
  cudaGetLastError();
  // Loading code takes memory, and a card that is full now may have room later.
  if (status == cudaErrorMemoryAllocation) return status;
  target.has_kernels = status == cudaSuccess && attributes.ptxVersion >= 80;
  target.starts_early = target.has_kernels && attributes.ptxVersion >= 90;
  int has_clusters = 0;
  cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device);
  cudaGetLastError();
  target.has_clusters = target.starts_early && has_clusters != 0;
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  target.has_wgmma = target.has_clusters && major == 9;
  return cudaDeviceGetAttribute(&target.multiprocessors, cudaDevAttrMultiProcessorCount, device);
}

}  // namespace gemmet::detail::cuda::kernels
