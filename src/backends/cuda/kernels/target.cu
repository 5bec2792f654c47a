#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Built for the same cards as every other kernel.
__global__ void witness() {}

/// Before CUDA 12.4, ptxas makes each wgmma wait for the last, and cuBLAS is then the faster.
constexpr bool pipelines_wgmma = (100 * __CUDACC_VER_MAJOR__) + __CUDACC_VER_MINOR__ >= 1204;

/// Asks for blocks that each fill a multiprocessor, so that the answer holds for every kernel.
cudaError_t find_most_cluster_blocks(int device, int& blocks) {
  int bytes = 0;
  cudaError_t status =
      cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (status != cudaSuccess) return status;
  status = cudaFuncSetAttribute(witness, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (status != cudaSuccess) return status;
  constexpr unsigned portable_most = 8;
  const cudaLaunchConfig_t launch{dim3(portable_most), dim3(block_threads),
                                  static_cast<std::size_t>(bytes)};
  status = cudaOccupancyMaxPotentialClusterSize(&blocks, witness, &launch);
  blocks = blocks > 1 ? blocks : 1;
  return status;
}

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
  const bool uses_clusters = target.starts_early && has_clusters != 0;
  if (uses_clusters) {
    const cudaError_t found = find_most_cluster_blocks(device, target.most_cluster_blocks);
    if (found != cudaSuccess) return found;
  }
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  target.has_wgmma = uses_clusters && major == 9 && pipelines_wgmma;
  return cudaDeviceGetAttribute(&target.multiprocessors, cudaDevAttrMultiProcessorCount, device);
}

}  // namespace gemmet::detail::cuda::kernels
