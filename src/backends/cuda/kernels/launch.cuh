#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Every kernel calls this before it touches global memory. From Hopper on, a kernel is launched
/// while the one before it still runs, which hides the gap between a rewrite's steps.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// The same for a kernel that may be independent of the one before it, which is gemmet's and has
/// itself waited. Such a kernel runs at once, but ends last, so that the next need wait only for
/// it.
class Turn {
 public:
  __device__ __forceinline__ explicit Turn(bool is_independent) {
#if __CUDA_ARCH__ >= 900
    if (!is_independent) cudaGridDependencySynchronize();
    cudaTriggerProgrammaticLaunchCompletion();
#endif
  }
  __device__ __forceinline__ ~Turn() {
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x == 0) cudaGridDependencySynchronize();
#endif
  }
};

/// Kernels stride over their work, so a grid may be smaller than the work.
inline unsigned grid_for(std::int64_t blocks) {
  return static_cast<unsigned>(std::min<std::int64_t>(blocks, 1 << 30));
}

/// The grid in which each thread takes `depth` of `count` pieces.
inline unsigned grid_for_threads(std::int64_t count, int depth = 1) {
  return grid_for((count + (depth * block_threads) - 1) / (depth * block_threads));
}

__device__ __forceinline__ std::int64_t first_of_grid() {
  return (std::int64_t{blockIdx.x} * block_threads) + threadIdx.x;
}
__device__ __forceinline__ std::int64_t grid_threads() {
  return std::int64_t{gridDim.x} * block_threads;
}

template <int Threads = block_threads, class... Parameters, class... Values>
cudaError_t launch_clusters(void (*kernel)(Parameters...), dim3 grid, int cluster_blocks,
                            std::size_t shared_bytes, const Target& target, cudaStream_t stream,
                            const Values&... values) {
  cudaLaunchAttribute attributes[2]{};
  cudaLaunchConfig_t configuration{grid, dim3(Threads), shared_bytes, stream, attributes, 0};
  if (target.starts_early) {
    cudaLaunchAttribute& early = attributes[configuration.numAttrs++];
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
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
  return launch_clusters(kernel, grid, 1, shared_bytes, target, stream, values...);
}

}  // namespace gemmet::detail::cuda::kernels
