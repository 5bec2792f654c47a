#pragma once

#include <cstdint>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels {

inline constexpr int max_few_rows = 8;
/// The most blocks in a split-K cluster.
inline constexpr int max_few_row_splits = 8;
inline constexpr int few_row_blocks_per_sm = 2;

/// What one warp takes of the matrix.
enum class FewRowTile : std::uint8_t {
  /// 16 outputs of a K-major matrix.
  k_major,
  /// 16 or 64 outputs of an MN-major matrix.
  narrow,
  wide,
};

GEMMET_INLINE constexpr int outputs_of(FewRowTile tile) {
  return tile == FewRowTile::wide ? 64 : 16;
}
/// The warps that share a tile take k blocks of this size in turn.
GEMMET_INLINE constexpr int block_k_of(FewRowTile tile) {
  if (tile == FewRowTile::k_major) return 128;
  return tile == FewRowTile::wide ? 32 : 64;
}

/// A skinny GEMM, or GEMV: a few K-major 16-bit rows by a (k x outputs) matrix. In both, the
/// contiguous dimension is whole, aligned 16-byte vectors.
struct FewRowsParams {
  const void* a = nullptr;
  const void* b = nullptr;
  Epilogue epilogue;
  /// Whether the matrix is a, and the rows are b's columns.
  bool swap_ab = false;
  DType out_dtype = DType::f32;
  int rows = 0;
  int outputs = 0;
  int k = 0;
  /// The leading dimensions.
  std::int64_t matrix_leading = 0;
  std::int64_t rows_leading = 0;
  Addends<std::int64_t> row_strides;
  Addends<std::int64_t> output_strides;
  /// A tile's k is split among a block's warps, and if that takes all of them, among a cluster's
  /// blocks too. These are the log2 of each count.
  int warps_log = 0;
  int splits_log = 0;
};

Launcher<FewRowsParams> few_rows_launcher(DType input, FewRowTile tile);

}  // namespace gemmet::detail::cuda::kernels
