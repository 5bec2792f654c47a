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

/// One element of what is normalised.
template <class Real>
__device__ __forceinline__ Real input_at(const FusedNormParams& params, std::int64_t x,
                                         std::int64_t residual) {
  Real value = load_element<Real>(params.x, x);
  if (params.residual.data == nullptr) return value;
  value += load_element<Real>(params.residual, residual);
  if constexpr (sizeof(Real) == 4) {
    with_type(params.sum.dtype, [&](auto type) { value = static_cast<decltype(type)>(value); });
  }
  return value;
}

template <class Real, bool IsCentred>
__device__ __forceinline__ NormRow<Real, IsCentred> begin_norm(const FusedNormParams& params,
                                                               const FusedNormOffsets& start) {
  return {{Real{1}, static_cast<Real>(params.epsilon), static_cast<Real>(params.root_of_epsilon),
           static_cast<Real>(params.inverse_length)},
          IsCentred ? input_at<Real>(params, start.x, start.residual) : Real{0}};
}

template <class Row>
__device__ __forceinline__ void store_statistics(const FusedNormParams& params, const Row& row,
                                                 const FusedNormOffsets& start) {
  store_element(params.mean, start.mean, row.mean());
  store_element(params.inverse_deviation, start.inverse_deviation, row.inverse_deviation());
}

}  // namespace gemmet::detail::cuda::kernels
