#pragma once

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/conv/gradients/merge.hpp"

namespace gemmet::detail::cuda::kernels {

/// Writes one weight's whole sum to dw.
template <class Real>
__device__ __forceinline__ void store_weight(const MergeParams& params, std::int64_t weight,
                                             Real sum) {
  const std::int64_t at = params.weights.offsets(weight).dw;
  sum *= value_of<Real>(params.alpha);
  if constexpr (sizeof(Real) == 8) {
    Real& element = static_cast<Real*>(params.dw)[at];
    element = params.accumulate ? element + sum : sum;
  } else {
    if (params.accumulate) sum += real_of(load_bits(params.dw, at, params.dtype), params.dtype);
    store_real(params.dw, at, params.dtype, sum);
  }
}

}  // namespace gemmet::detail::cuda::kernels
