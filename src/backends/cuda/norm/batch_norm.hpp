#pragma once

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct BatchNormOffsets {
  std::int64_t x = 0;
  std::int64_t scale = 0;
  std::int64_t bias = 0;
  std::int64_t out = 0;
  std::int64_t mean = 0;
  std::int64_t variance = 0;
};

#ifdef __CUDACC__
/// Spelt out, as with the generic form ptxas gives the kernel more registers, and so less
/// occupancy.
__device__ __forceinline__ BatchNormOffsets advanced(const BatchNormOffsets& from,
                                                     const BatchNormOffsets& strides,
                                                     std::int64_t steps) {
  return {from.x + (steps * strides.x),       from.scale + (steps * strides.scale),
          from.bias + (steps * strides.bias), from.out + (steps * strides.out),
          from.mean + (steps * strides.mean), from.variance + (steps * strides.variance)};
}
#endif

/// A thread takes a few consecutive elements of `inner`, computes their channels' coefficients
/// once, and applies them at several indices of `batch`.
struct BatchNormParams {
  const void* x = nullptr;
  void* out = nullptr;
  /// These two are null if absent.
  const void* scale = nullptr;
  const void* bias = nullptr;
  const void* mean = nullptr;
  const void* variance = nullptr;
  /// Whether each has the accumulator's dtype rather than x's.
  bool scale_is_wide = false;
  bool bias_is_wide = false;
  bool mean_is_wide = false;
  bool variance_is_wide = false;
  double epsilon = 0;
  Nest<BatchNormOffsets> inner;
  /// The outermost dimension, if the channel is constant along it. Else its size is 1.
  NestDim<BatchNormOffsets> batch;
};

/// If `is_vectorised`, `inner` must be dense in x and in out, in whole aligned vectors.
Launcher<BatchNormParams> batch_norm_launcher(DType dtype, bool is_vectorised);

}  // namespace gemmet::detail::cuda::kernels
