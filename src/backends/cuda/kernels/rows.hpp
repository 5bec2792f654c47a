#pragma once

#include <cstddef>
#include <gemmet/causal.hpp>

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

enum class RowFunction : std::uint8_t { softmax, log_softmax, layer_norm, rms_norm };

/// Softmax or a norm. Softmax's scale is the formula's alpha.
struct Rows {
  Formula formula;
  /// Whether an operand has the accumulator's dtype rather than x's, or lengths have i64.
  Each<bool> is_wide;
  Nest rows;
  Nest entries;
  /// 1 / the entries of a row.
  double share = 1;
  Causal causal = Causal::none;
  std::int64_t queries = 0;
  /// A block gives 2 to this power of its threads to each of its rows.
  int lanes_log = 0;

  // For contiguous rows.
  int blocks_per_row = 1;
  /// How many vectors a thread keeps in shared memory. It reads any others anew in each pass.
  int kept_vectors = 0;
  /// Whether some operand's row may start inside a vector.
  bool is_ragged = false;
  /// Whether a norm has all the weights that it can, aligned and of x's dtype.
  bool has_plain_weights = false;

  /// For the others: whether neighbouring threads take neighbouring rows, rather than entries.
  bool goes_across = false;
  /// A staged tile has 2 to this power of rows.
  int tile_rows_log = 0;
};

inline constexpr int most_blocks_per_row = 8;
/// 96 KiB a block, which every card has.
inline constexpr int most_kept_vectors = 24;

/// The device is current. Each element at a row's ends takes a lane: up to 15 if it is ragged.
Launcher<Rows> contiguous_rows_launcher(RowFunction function, DType dtype);
/// No mask. Every tile's lines start aligned, and a tile fits 40 KiB.
Launcher<Rows> staged_rows_launcher(RowFunction function, DType dtype);
Launcher<Rows> any_rows_launcher(RowFunction function, DType dtype);

}  // namespace gemmet::detail::cuda::kernels
