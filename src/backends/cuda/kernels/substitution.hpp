#pragma once

// trsm by division, for the diagonals on which cuBLAS's multiplication by a reciprocal fails.

#include <cuda_runtime_api.h>

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// out becomes the x of a x = alpha out. The formula has the operands and alpha.
struct Substitution {
  Formula formula;
  Each<std::int64_t> row_strides;
  Each<std::int64_t> column_strides;
  std::int64_t order = 0;
  /// The right-hand sides, which are out's columns.
  std::int64_t sides = 0;
  bool is_upper = false;
  bool is_unit = false;
  /// Whether the diagonal is extreme, and if so the sides as they were, one after another. Null
  /// for a solve that runs alone.
  int* is_extreme = nullptr;
  void* saved = nullptr;
};

/// Sets `is_extreme`, and then `saved`. The dtype is f32, f64, c64 or c128.
Launcher<Substitution> save_sides_launcher(DType dtype);

/// Solves from the saved sides if the diagonal is extreme. Alone, it always solves, in place.
Launcher<Substitution> substitute_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
