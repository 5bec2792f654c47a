#pragma once

#include "backends/cuda/kernels/divisor.hpp"
#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// The side of a block's tile of out.
inline constexpr int redo_tile = block_threads;

/// Computes again each NaN that a vendor left in a 16-bit product with no matrix among its terms.
struct RedoNan {
  Formula formula;
  /// a does not move along the columns, nor b along the rows.
  Each<std::int64_t> batch_strides;
  Each<std::int64_t> row_strides;
  Each<std::int64_t> column_strides;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t k = 0;
  std::int64_t a_k_stride = 0;
  std::int64_t b_k_stride = 0;
  Divisor tiles_down;
  Divisor tiles_across;
  std::int64_t tiles = 0;
};

Launcher<RedoNan> redo_nan_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
