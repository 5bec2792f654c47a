#pragma once

#include "backends/cuda/pool/pooling.hpp"

namespace gemmet::detail::cuda::kernels {

/// The taps of one window, along one axis, that fall inside the image.
template <class Index, bool Dilates = sizeof(Index) == 8>
struct PoolTaps {
  __device__ __forceinline__ PoolTaps(const PoolAxis& axis, Index output, bool counts_padding) {
    const auto size = static_cast<Index>(axis.size);
    const auto taps = static_cast<Index>(axis.taps);
    start = (output * static_cast<Index>(axis.stride)) - static_cast<Index>(axis.before);
    first = max(start, Index{0});
    count = min(start + taps, size) - first;
    skipped = first - start;
    if constexpr (Dilates) {
      const auto dilation = static_cast<Index>(axis.dilation.value);
      if (dilation > 1) {
        skipped += dilation - 1;
        Index end = size - start + dilation - 1;
        axis.dilation.divmod(skipped);
        axis.dilation.divmod(end);
        first = start + (skipped * dilation);
        count = min(end, taps) - skipped;
      }
    }
    divisor = counts_padding ? min(taps, size + static_cast<Index>(axis.after) - start) : count;
  }

  /// The window's origin, which may be in the padding, and its first tap inside the image.
  Index start;
  Index first;
  Index count;
  /// The taps before the first.
  Index skipped;
  /// This axis's factor of an average's divisor.
  Index divisor;
};

/// An average's divisor.
template <class Real, class Index>
__device__ __forceinline__ Real divisor_of(const PoolTaps<Index> (&taps)[3]) {
  return static_cast<Real>(taps[0].divisor) * static_cast<Real>(taps[1].divisor) *
         static_cast<Real>(taps[2].divisor);
}

}  // namespace gemmet::detail::cuda::kernels
