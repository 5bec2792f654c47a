#pragma once

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// out = a, converted. Dtypes are told apart as the kernels run, so that few serve every pair.
struct Conversion {
  Formula formula;
  DType from = DType::f32;
  DType to = DType::f32;
  /// The dimension along which out is written, and for tiles the one along which a is read.
  Nest::Dim inner;
  Nest::Dim across;
  /// The others. For one element at a time, all.
  Nest outer;
};

Launcher<Conversion> conversion_by_elements();
/// These two take elements of up to 4 bytes, and from i32 only a plain move. Null for others.
Launcher<Conversion> conversion_by_lines(DType from, DType to);
/// Tiles take their shape from the problem's, so a side of 3 channels wastes nothing.
Launcher<Conversion> conversion_by_tiles(DType from, DType to);

}  // namespace gemmet::detail::cuda::kernels
