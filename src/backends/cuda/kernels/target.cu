#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Built for the same cards as every other kernel.
__global__ void witness() {}

/// Whether the binary has nothing that this card and driver can run.
bool means_no_code(cudaError_t status) {
  return status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
         status == cudaErrorUnsupportedPtxVersion || status == cudaErrorInvalidPtx ||
         status == cudaErrorJitCompilerNotFound || status == cudaErrorJitCompilationDisabled;
}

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
  // Any other error may pass, as from a full card or a busy exclusive one, and is no verdict.
  if (status != cudaSuccess && !means_no_code(status)) return status;
  target.has_kernels = status == cudaSuccess && attributes.ptxVersion >= 80;
  target.starts_early = target.has_kernels && attributes.ptxVersion >= 90;
  int has_clusters = 0;
  cudaError_t asked = cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, device);
  if (asked != cudaSuccess) return asked;
  const bool uses_clusters = target.starts_early && has_clusters != 0;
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
