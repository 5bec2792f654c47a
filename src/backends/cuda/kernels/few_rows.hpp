#pragma once

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels {

inline constexpr int most_few_rows = 8;
inline constexpr int most_few_row_splits = 8;
/// On one multiprocessor.
inline constexpr int few_row_blocks_at_once = 2;

/// What one warp takes of the matrix.
enum class FewRowTile : std::uint8_t {
  /// 16 lines that run along the sums.
  along,
  /// 16 or 64 elements of each of some lines that run across them.
  narrow,
  wide,
};

GEMMET_INLINE constexpr int outputs_of(FewRowTile tile) {
  return tile == FewRowTile::wide ? 64 : 16;
}
/// The warps that share a tile take batches of this many terms in turn.
GEMMET_INLINE constexpr int batch_of(FewRowTile tile) {
  if (tile == FewRowTile::along) return 128;
  return tile == FewRowTile::wide ? 32 : 64;
}

/// A few 16-bit rows by a matrix. The lines of both are aligned, whole vectors.
struct FewRows {
  Formula formula;
  /// Whether the matrix is a, and the rows are b's columns.
  bool is_turned = false;
  DType out_dtype = DType::f32;
  int rows = 0;
  int outputs = 0;
  int depth = 0;
  std::int64_t matrix_leading = 0;
  std::int64_t rows_leading = 0;
  Offsets per_row;
  Offsets per_output;
  /// The sums of one tile are shared out among warps, and if that is all of them, among blocks.
  int warps_log = 0;
  int splits_log = 0;
};

Launcher<FewRows> few_rows_launcher(DType input, FewRowTile tile);

}  // namespace gemmet::detail::cuda::kernels
