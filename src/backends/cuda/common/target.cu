#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Built for the same architectures as every other kernel.
__global__ void probe_kernel() {}

/// Whether the binary has nothing that this card and driver can run.
bool means_no_code(cudaError_t status) {
  return status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
         status == cudaErrorUnsupportedPtxVersion || status == cudaErrorInvalidPtx ||
         status == cudaErrorJitCompilerNotFound || status == cudaErrorJitCompilationDisabled;
}

/// Before CUDA 12.4, ptxas serialises wgmma instructions, and cuBLAS is then faster.
constexpr bool pipelines_wgmma = (100 * __CUDACC_VER_MAJOR__) + __CUDACC_VER_MINOR__ >= 1204;

/// Asks for blocks that take all of an SM's shared memory, so the answer holds for every kernel.
cudaError_t find_most_cluster_blocks(int device, int& blocks) {
  int bytes = 0;
  cudaError_t status =
      cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (status != cudaSuccess) return status;
  status = cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  if (status != cudaSuccess) return status;
  constexpr unsigned portable_cluster_size = 8;
  const cudaLaunchConfig_t launch{dim3(portable_cluster_size), dim3(block_threads),
                                  static_cast<std::size_t>(bytes)};
  status = cudaOccupancyMaxPotentialClusterSize(&blocks, probe_kernel, &launch);
  blocks = blocks > 1 ? blocks : 1;
  return status;
}

}  // namespace

cudaError_t probe(int device, Target& target) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe_kernel);
  cudaGetLastError();
  // Any other error may be transient, as when memory is full or an exclusive-mode card is busy.
  if (status != cudaSuccess && !means_no_code(status)) return status;
  target.has_kernels = status == cudaSuccess && attributes.ptxVersion >= 80;
  target.has_pdl = target.has_kernels && attributes.ptxVersion >= 90;
  int has_clusters = 0;
  cudaError_t asked = cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device);
  if (asked != cudaSuccess) return asked;
  const bool uses_clusters = target.has_pdl && has_clusters != 0;
  if (uses_clusters) {
    const cudaError_t found = find_most_cluster_blocks(device, target.most_cluster_blocks);
    if (found != cudaSuccess) return found;
  }
  int major = 0;
  asked = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  if (asked != cudaSuccess) return asked;
  target.has_wgmma = uses_clusters && major == 9 && pipelines_wgmma;
  return cudaDeviceGetAttribute(&target.multiprocessors, cudaDevAttrMultiProcessorCount, device);
}

}  // namespace gemmet::detail::cuda::kernels
