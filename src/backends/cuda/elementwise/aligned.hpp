#pragma once

// Fast paths for operands that start on a 16-byte boundary, so that every access is a vector.

#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/target.hpp"
#include "backends/cuda/elementwise/copy_dimensions.hpp"

namespace gemmet::detail::cuda::kernels {

/// out = activation(x)
struct ContiguousActivationParams {
  const void* x = nullptr;
  void* out = nullptr;
  std::int64_t size = 0;
  ActivationKind activation = ActivationKind::identity;
  double parameter = 0;
};
Launcher<ContiguousActivationParams> contiguous_activation_launcher(DType dtype);

/// out = x, or `pattern` repeated if x is null.
struct ContiguousCopyParams {
  const void* x = nullptr;
  void* out = nullptr;
  std::int64_t vectors = 0;
  uint4 pattern{};
};
Launcher<ContiguousCopyParams> contiguous_copy_launcher();

inline constexpr int fragment_side = 8;

/// A transpose of 16-bit elements. The sizes of `inner` and `transposed` count 8x8 fragments.
struct Transpose8x8Params : CopyDimensions {
  const void* x = nullptr;
  void* out = nullptr;
};
Launcher<Transpose8x8Params> transpose_8x8_launcher();

}  // namespace gemmet::detail::cuda::kernels
