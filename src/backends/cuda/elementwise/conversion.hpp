#pragma once

#include <gemmet/dtype.hpp>

#include "backends/cuda/common/target.hpp"
#include "backends/cuda/elementwise/copy_dimensions.hpp"

namespace gemmet::detail::cuda::kernels {

/// out = x, converted. The dtypes are run-time values, so that a few kernels serve every pair.
struct ConversionParams : CopyDimensions {
  const void* x = nullptr;
  void* out = nullptr;
  DType from = DType::f32;
  DType to = DType::f32;
  bool conjugates = false;
};

/// A thread an element, for any dtypes. `outer` must have all the dimensions.
Launcher<ConversionParams> convert_elements_launcher();
/// These two take elements of up to 4 bytes, and i32 only to i32. Null for others.
Launcher<ConversionParams> convert_rows_launcher(DType from, DType to);
/// A transpose whose tile shape follows the problem's, so that a side of 3 channels wastes nothing.
Launcher<ConversionParams> convert_tiles_launcher(DType from, DType to);

}  // namespace gemmet::detail::cuda::kernels
