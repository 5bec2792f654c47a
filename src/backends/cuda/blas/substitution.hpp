#pragma once

// trsm by substitution. It divides by the diagonal, so it is right where cuBLAS's multiplication
// by the reciprocal is not.

#include <cuda_runtime_api.h>

#include "backends/cuda/blas/matrix_strides.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Solves a x = alpha out, and overwrites out with x.
struct SubstitutionParams {
  const void* a = nullptr;
  void* out = nullptr;
  Factor alpha{};
  RowColumnStrides a_strides;
  RowColumnStrides out_strides;
  /// a's rows and columns.
  std::int64_t order = 0;
  /// The number of right-hand sides, which are out's columns.
  std::int64_t rhs_count = 0;
  bool is_upper = false;
  bool is_unit = false;
  bool conjugate_a = false;
  bool conjugate_out = false;
  /// Whether a diagonal element's reciprocal could overflow or underflow; and if so, a dense
  /// column-major copy of the right-hand sides. Both are null for a solve that runs without cuBLAS.
  int* is_extreme = nullptr;
  void* saved = nullptr;
};

/// Sets `is_extreme`, and then `saved`. The dtype is f32, f64, c64 or c128.
Launcher<SubstitutionParams> save_rhs_launcher(DType dtype);

/// Solves from `saved` if the diagonal is extreme. With a null `is_extreme` it always solves.
Launcher<SubstitutionParams> substitute_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
