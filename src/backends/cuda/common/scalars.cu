#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/scalars.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Each on a 16-byte boundary, which some cuBLAS releases ask of a scalar.
__device__ float4 unit_scalars[2] = {{1}, {-1}};

template <class T>
__global__ void write_scalars(const __grid_constant__ Factor alpha,
                              const __grid_constant__ Factor beta, T* destination) {
  // No PDL trigger: on Blackwell, cuBLAS's kernels read their scalars before they wait for the
  // previous kernel (NVIDIA's CUB-10409).
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  if (threadIdx.x >= 2) return;
  destination[threadIdx.x] = value_of<T>(threadIdx.x == 0 ? alpha : beta);
}

}  // namespace

cudaError_t store_scalars(const Factor& alpha, const Factor& beta, void* destination, DType dtype,
                          const Target& target, cudaStream_t stream) {
  return with_blas_type(dtype, [&](auto element) {
    using T = decltype(element);
    return launch(write_scalars<T>, 1, 0, target, stream, alpha, beta,
                  static_cast<T*>(destination));
  });
}

cudaError_t find_unit_scalars(UnitScalars& units) {
  void* address = nullptr;
  const cudaError_t status = cudaGetSymbolAddress(&address, unit_scalars);
  if (status != cudaSuccess) return status;
  const auto* const first = static_cast<const float4*>(address);
  units = {&first[0].x, &first[1].x};
  return cudaSuccess;
}

}  // namespace gemmet::detail::cuda::kernels
