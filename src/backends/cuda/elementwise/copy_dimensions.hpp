#pragma once

#include <cstdint>

#include "backends/cuda/common/nest.hpp"

namespace gemmet::detail::cuda::kernels {

struct CopyOffsets {
  std::int64_t x = 0;
  std::int64_t out = 0;
};

#ifdef __CUDACC__
/// Spelt out, as with the generic form ptxas gives the conversion kernels more registers, and so
/// less occupancy.
__device__ __forceinline__ CopyOffsets advanced(const CopyOffsets& from, const CopyOffsets& strides,
                                                std::int64_t steps) {
  return {from.x + (steps * strides.x), from.out + (steps * strides.out)};
}
#endif

struct CopyDimensions {
  /// out's last dimension, along which stores are coalesced.
  NestDim<CopyOffsets> inner;
  /// For a transpose, the dimension in which x is contiguous.
  NestDim<CopyOffsets> transposed;
  /// The others.
  Nest<CopyOffsets> outer;
};

}  // namespace gemmet::detail::cuda::kernels
