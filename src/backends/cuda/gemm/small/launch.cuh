#pragma once

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/gemm/small/params.hpp"

namespace gemmet::detail::cuda::kernels::small {

template <class Params>
cudaError_t launch_product(void (*kernel)(Params), const Params& params, const Target& target,
                           cudaStream_t stream) {
  const Product& product = params.product;
  return launch_clusters(kernel, static_cast<unsigned>(product.outer.count * product.splits.value),
                         threads, 1, product.shared_bytes, target, stream, params);
}

}  // namespace gemmet::detail::cuda::kernels::small
