#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

constexpr int block_threads = 256;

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

template <class... Parameters, class... Values>
cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, std::size_t shared_bytes,
                   const Target& target, cudaStream_t stream, const Values&... values) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t configuration{grid,   dim3(block_threads),          shared_bytes, stream,
                                         &early, target.starts_early ? 1U : 0U};
  return cudaLaunchKernelEx(&configuration, kernel, values...);
}

}  // namespace gemmet::detail::cuda::kernels
