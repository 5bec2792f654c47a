#pragma once

#include "backends/cuda/common/any_real.cuh"

namespace gemmet::detail::cuda::kernels {

/// The Device of common/channel_norm/math.hpp.
struct AnyElement {
  __device__ __forceinline__ static uint2 fetch(const void* data, std::int64_t at, DType dtype) {
    if (dtype == DType::f64) return static_cast<const uint2*>(data)[at];
    return {load_bits(data, at, dtype), 0};
  }
  __device__ __forceinline__ static double widened(uint2 bits, DType dtype) {
    if (dtype == DType::f64) return __hiloint2double(bits.y, bits.x);
    return real_of(bits.x, dtype);
  }
  __device__ __forceinline__ static void store(void* data, std::int64_t at, DType dtype,
                                               double value) {
    if (dtype != DType::f64) return store_real(data, at, dtype, static_cast<float>(value));
    static_cast<double*>(data)[at] = value;
  }
};

}  // namespace gemmet::detail::cuda::kernels
