#pragma once

// Softmax and the row norms reduce each row twice and then rewrite it, so they share their kernel
// templates. Each has its own parameters.

#include <cstdint>
#include <gemmet/causal.hpp>

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// How an operand's rows lie in a staged tile, in elements.
struct TileLayout {
  bool is_column_major = false;
  int row_step = 0;
  int column_step = 0;
  /// With room to start anywhere in the first.
  int size = 0;
};

template <class OwnOffsets>
struct RowParams {
  using Offsets = OwnOffsets;

  const void* x = nullptr;
  void* out = nullptr;
  /// The dimensions that count rows, and those within a row.
  Nest<Offsets> rows;
  Nest<Offsets> columns;
  /// log2 of how many of a block's threads share a row.
  int row_threads_log = 0;

  // For contiguous_rows.
  /// Above 1, a thread-block cluster of this size shares a row.
  int blocks_per_row = 1;
  /// How many vectors a thread caches in shared memory. It reloads any others in each pass.
  int cached_vectors = 0;
  /// Whether some operand has a row that does not start on a 16-byte boundary.
  bool is_unaligned = false;

  // For staged_rows and any_rows.
  /// Whether consecutive threads take consecutive rows, rather than columns, to stay coalesced.
  bool is_column_major = false;

  // For staged_rows, whose matrix is the last two dimensions.
  int tile_rows_log = 0;
  Divisor tiles_per_matrix;
  /// x's, and then out's.
  TileLayout tile;
};

struct SoftmaxOffsets {
  std::int64_t x = 0;
  std::int64_t out = 0;
  std::int64_t lengths = 0;
  /// Under a causal mask, the index of the row's query.
  std::int64_t query = 0;
};

struct SoftmaxParams : RowParams<SoftmaxOffsets> {
  bool is_log = false;
  Factor scale;
  /// Null if absent.
  const void* lengths = nullptr;
  bool lengths_are_i64 = false;
  Causal causal = Causal::none;
  std::int64_t queries = 0;
};

struct RowNormOffsets {
  std::int64_t x = 0;
  std::int64_t scale = 0;
  std::int64_t bias = 0;
  std::int64_t out = 0;
  std::int64_t mean = 0;
  std::int64_t inverse_deviation = 0;
};

struct RowNormParams : RowParams<RowNormOffsets> {
  bool is_rms = false;
  /// Each of these four is null if absent.
  const void* scale = nullptr;
  const void* bias = nullptr;
  void* mean = nullptr;
  void* inverse_deviation = nullptr;
  /// Whether each has the accumulator's dtype rather than x's.
  bool scale_is_wide = false;
  bool bias_is_wide = false;
  bool mean_is_wide = false;
  bool inverse_deviation_is_wide = false;
  /// Whether the scale, and a layer norm's bias, are present, aligned and of x's dtype.
  bool has_plain_weights = false;
  double epsilon = 0;
  double root_of_epsilon = 0;
  /// 1 / columns.count
  double inverse_length = 1;
};

inline constexpr int most_blocks_per_row = 8;
/// 96 KiB of shared memory a block, which every supported card has.
inline constexpr int most_cached_vectors = 24;
/// A block's staged tiles and its own shared memory fit the 48 KiB that need no opt-in.
inline constexpr int most_staged_bytes = 40 << 10;

// `Params` is SoftmaxParams or RowNormParams, and `dtype` is x's.

/// The device must be current. A row needs a thread for each scalar that is peeled off one end: up
/// to 15 if it is unaligned.
template <class Params>
Launcher<Params> contiguous_rows_launcher(const Params& params, DType dtype);
/// It takes no mask.
template <class Params>
Launcher<Params> staged_rows_launcher(const Params& params, DType dtype);
template <class Params>
Launcher<Params> any_rows_launcher(const Params& params, DType dtype);

}  // namespace gemmet::detail::cuda::kernels
