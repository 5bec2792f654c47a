#pragma once

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/small/params.hpp"

namespace gemmet::detail::cuda::kernels::small {

/// The limit belongs to the kernel, which plans share, so it is set to the most that any needs.
template <class Params>
bool allow_shared_memory(void (*kernel)(Params)) {
  const cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes);
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

template <class Params>
cudaError_t launch_product(void (*kernel)(Params), const Params& params, const Target& target,
                           cudaStream_t stream) {
  const Product& product = params.product;
  return launch_clusters<threads>(kernel,
                                  static_cast<unsigned>(product.outer.count * product.splits.value),
                                  1, product.shared_bytes, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels::small
