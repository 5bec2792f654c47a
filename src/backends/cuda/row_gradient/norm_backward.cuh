#pragma once

// What the kernels of norm_backward.hpp share.

#include "backends/cuda/norm/fused_rows.cuh"
#include "backends/cuda/row_gradient/norm_backward.hpp"
#include "backends/cuda/row_gradient/row_group.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {

__device__ __forceinline__ int element_bytes(const TypedArray& array) {
  return array.dtype == DType::f32 ? 4 : 2;
}

/// x + residual is taken as the sum of their halves, which cannot overflow.
template <class Real>
__device__ __forceinline__ NormGradientRow<Real> begin_gradients(const NormBackwardParams& params) {
  return {!params.is_rms, params.residual.data != nullptr ? Real{0.5} : Real{1},
          static_cast<Real>(params.epsilon), static_cast<Real>(params.inverse_length)};
}

/// Finds a row's coefficients. `own_sums()` gives this thread's sums of its terms. Reductions
/// alternate between the two `slots`, by `parity`.
template <class Real, int Slots, class OwnSums>
__device__ __forceinline__ void settle(NormGradientRow<Real>& row, const RowGroup<true>& group,
                                       NormSums<Real> (&slots)[2][Slots], int& parity,
                                       const OwnSums& own_sums) {
  NormSums<Real> sums;
  // A warp's rows reduce together, and those that have settled get the same sums again.
  do {
    sums = group.all_reduce(own_sums(), {}, slots[parity]);
    parity ^= 1;
  } while (__any_sync(~0U, row.retries(sums)));
  row.finish(sums);
}

template <class Real>
__device__ __forceinline__ void store_parameter(const NormBackwardParams& params, bool is_bias,
                                                const NormBackwardOffsets& at, Real sum) {
  const TypedArray& gradient = is_bias ? params.dbias : params.dscale;
  const std::int64_t offset = is_bias ? at.dbias : at.dscale;
  if (gradient.data == nullptr) return;
  store_element(gradient, offset,
                params.accumulate ? sum + load_element<Real>(gradient, offset) : sum);
}

}  // namespace gemmet::detail::cuda::kernels
