#pragma once

// The row norms with a residual, or in mixed dtypes. Each operand's dtype is a run-time parameter:
// these kernels move so many bytes an element that the branches are free.

#include "backends/cuda/norm/rows.hpp"

namespace gemmet::detail::cuda::kernels {

struct FusedNormOffsets {
  std::int64_t x = 0;
  std::int64_t residual = 0;
  std::int64_t scale = 0;
  std::int64_t bias = 0;
  std::int64_t out = 0;
  std::int64_t sum = 0;
  std::int64_t mean = 0;
  std::int64_t inverse_deviation = 0;
};

struct TypedArray {
  /// Null if absent.
  void* data = nullptr;
  DType dtype = DType::f32;
};

/// A row that is split among blocks takes three launches: for each block's sums, for the row's
/// coefficients, and for the results.
struct NormSplit {
  static constexpr int sums_bytes = 32;
  static constexpr int coefficients_bytes = 32;
  /// The columns that a block has at once. It sums `block_tiles` of them.
  static constexpr int tile = 4096;
  static constexpr int gradient_tile = 2048;

  std::int64_t bytes() const {
    return rows * ((std::int64_t{blocks} * sums_bytes) + coefficients_bytes);
  }

  int rows = 0;
  int length = 0;
  int block_tiles = 1;
  /// Of a row.
  int blocks = 0;
  /// Has the sums as [row][block], and then the coefficients.
  void* workspace = nullptr;
};

struct FusedNormParams {
  TypedArray x;
  TypedArray residual;
  TypedArray scale;
  TypedArray bias;
  TypedArray out;
  TypedArray sum;
  TypedArray mean;
  TypedArray inverse_deviation;
  bool is_rms = false;
  /// For fused_register_rows: whether the next kernel may start before the previous one has ended.
  /// A product that could not fuse this norm then prefetches its weights as early as one that did.
  bool triggers_early = false;
  double epsilon = 0;
  double root_of_epsilon = 0;
  double inverse_length = 1;
  /// For fused_register_rows: a power of two up to a warp, or else whole warps, which are a block.
  int row_threads = 1;
  NormSplit split;
  /// Its dimensions, and for fused_any_rows, its map of threads.
  RowParams<FusedNormOffsets> layout;
};

/// A quad is four neighbours: one coalesced access, of 16 bytes in f32 and of 8 in a 16-bit dtype.
inline constexpr int quad = 4;
/// In elements.
inline constexpr int most_per_thread = 16;
inline constexpr int most_row_threads = 1024;

/// The rows are contiguous, and not of f64. `has_quads` says that all are whole, aligned quads.
Launcher<FusedNormParams> fused_register_rows_launcher(const FusedNormParams& params,
                                                       bool has_quads);
Launcher<FusedNormParams> split_norm_launcher(bool has_quads);
Launcher<FusedNormParams> fused_any_rows_launcher(const FusedNormParams& params);

}  // namespace gemmet::detail::cuda::kernels
