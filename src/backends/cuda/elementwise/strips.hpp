#pragma once

#include "backends/cuda/common/target.hpp"
#include "backends/cuda/elementwise/copy_dimensions.hpp"

namespace gemmet::detail::cuda::kernels {

/// Threads that are neighbours take this many strips: a cache line of each long row.
inline constexpr int strips_per_line = 8;

/// Transposes between a dense matrix of short rows, such as 7x7 planes or RGB pixels, and one of
/// long, aligned rows. A strip is a vector's width of short rows, so it is whole vectors in both.
struct StripParams {
  const void* x = nullptr;
  void* out = nullptr;
  /// The matrices.
  Nest<CopyOffsets> outer;
  /// The elements in a short row, which is also the vectors in a strip.
  Divisor length;
  /// In elements.
  std::int64_t long_row_stride = 0;
  int strips = 0;
  /// A multiple of `strips_per_line`.
  int tile_strips = 0;
  Divisor tiles_per_matrix;
  bool is_independent = false;
};

/// For elements of 2 or 4 bytes.
Launcher<StripParams> transpose_strips_launcher(std::int64_t element_bytes, bool x_has_short_rows);

}  // namespace gemmet::detail::cuda::kernels
