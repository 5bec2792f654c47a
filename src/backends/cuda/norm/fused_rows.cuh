#pragma once

// What the two kernels of fused_rows.hpp share.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/norm/fused_rows.hpp"
#include "backends/cuda/norm/rows.cuh"

namespace gemmet::detail::cuda::kernels {

template <class Real>
__device__ __forceinline__ Real load_element(const TypedArray& array, std::int64_t at) {
  if constexpr (sizeof(Real) == 8) {
    return static_cast<const double*>(array.data)[at];
  } else {
    return real_of(load_bits(array.data, at, array.dtype), array.dtype);
  }
}

template <class Real>
__device__ __forceinline__ void store_element(const TypedArray& array, std::int64_t at,
                                              Real value) {
  if (array.data == nullptr) return;
  if constexpr (sizeof(Real) == 8) {
    static_cast<double*>(array.data)[at] = value;
  } else {
    store_real(array.data, at, array.dtype, value);
  }
}

/// `use(T{})`. It goes round a thread's whole loop, so that the loads in that are issued together.
template <class Use>
__device__ __forceinline__ void with_type(DType dtype, const Use& use) {
  if (dtype == DType::f32) return use(float{});
  if (dtype == DType::bf16) return use(__nv_bfloat16{});
  use(__half{});
}

/// Whether a row whose x + residual overflows is to be normalised as the sum of their halves. With
/// a `sum`, the norm is of what that holds.
GEMMET_INLINE bool may_halve(const FusedNormParams& params) {
  return params.residual.data != nullptr && params.sum.data == nullptr;
}

template <class Real>
__device__ __forceinline__ RowSettings<Real> settings_of(const FusedNormParams& params, Real unit) {
  return {unit, static_cast<Real>(params.epsilon), static_cast<Real>(params.root_of_epsilon),
          static_cast<Real>(params.inverse_length)};
}

template <class Real>
__device__ __forceinline__ void store_statistics(const FusedNormParams& params,
                                                 const FusedNormOffsets& start, Real mean,
                                                 Real inverse_deviation) {
  store_element(params.mean, start.mean, mean);
  store_element(params.inverse_deviation, start.inverse_deviation, inverse_deviation);
}

}  // namespace gemmet::detail::cuda::kernels
