#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Until the previous kernel has ended, and its writes are visible.
__device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}
/// Lets the next kernel start, once every block has called it or ended.
__device__ __forceinline__ void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// Every kernel calls this before it touches global memory. From Hopper on, PDL starts a kernel
/// while the previous one still runs, which hides the launch latency between a rewrite's steps.
__device__ __forceinline__ void pdl_wait_and_trigger() {
  pdl_wait();
  pdl_trigger();
}

/// The same for a kernel that may be independent of the previous one, which is gemmet's and has
/// itself waited. It then runs at once, and waits only as it exits. So it still completes after
/// the previous kernel, and the next one need wait only for it.
class PdlScope {
 public:
  __device__ __forceinline__ explicit PdlScope(bool is_independent) {
    if (!is_independent) pdl_wait();
    pdl_trigger();
  }
  __device__ __forceinline__ ~PdlScope() {
    if (blockIdx.x == 0) pdl_wait();
  }
};

/// Kernels use grid-stride loops, so a grid may be smaller than the work.
inline unsigned grid_for(std::int64_t blocks) {
  return static_cast<unsigned>(std::min<std::int64_t>(blocks, 1 << 30));
}

/// The grid in which each thread takes `per_thread` of `count` items.
inline unsigned grid_for_threads(std::int64_t count, int per_thread = 1) {
  return grid_for((count + (per_thread * block_threads) - 1) / (per_thread * block_threads));
}

__device__ __forceinline__ std::int64_t global_thread_index() {
  return (std::int64_t{blockIdx.x} * block_threads) + threadIdx.x;
}
__device__ __forceinline__ std::int64_t grid_threads() {
  return std::int64_t{gridDim.x} * block_threads;
}

template <class... Parameters, class... Values>
cudaError_t launch_clusters(void (*kernel)(Parameters...), dim3 grid, int threads,
                            int cluster_blocks, std::size_t shared_bytes, const Target& target,
                            cudaStream_t stream, const Values&... values) {
  cudaLaunchAttribute attributes[2]{};
  cudaLaunchConfig_t configuration{grid, dim3(threads), shared_bytes, stream, attributes, 0};
  if (target.has_pdl) {
    cudaLaunchAttribute& pdl = attributes[configuration.numAttrs++];
    pdl.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    pdl.val.programmaticStreamSerializationAllowed = 1;
  }
  if (cluster_blocks > 1) {
    cudaLaunchAttribute& cluster = attributes[configuration.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
  }
  return cudaLaunchKernelEx(&configuration, kernel, values...);
}

template <class... Parameters, class... Values>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, std::size_t shared_bytes,
                   const Target& target, cudaStream_t stream, const Values&... values) {
  return launch_clusters(kernel, grid, block_threads, 1, shared_bytes, target, stream, values...);
}

}  // namespace gemmet::detail::cuda::kernels
