#pragma once

// Attention with no tensor cores, for any dtype, head size, strides and options.

#include "backends/cuda/attention/params.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// The rows of a block's tile, where a row is one query of one head: many, or few for decoding.
inline constexpr int general_tall_rows = 64;
inline constexpr int general_short_rows = 8;
/// A step takes as many keys as this has accumulators, and as many columns of them.
inline constexpr int general_step_bytes = 256;
/// A block has this many steps' columns of out. Wider heads take more blocks, which repeat the
/// scores.
inline constexpr int general_value_steps = 2;

struct GeneralAttentionParams : AttentionParams {
  std::int64_t value_blocks = 1;
  /// Blocks that share a tile's keys. With more than one, each leaves in `partials`, for each of
  /// out's rows, its unnormalised columns, its maximum and its sum.
  std::int64_t splits = 1;
  void* partials = nullptr;
  /// Whether each one's rows are contiguous, and made of whole aligned vectors.
  bool q_has_vectors = false;
  bool k_has_vectors = false;
  bool v_has_vectors = false;
};

/// Null if the device has too little shared memory.
Launcher<GeneralAttentionParams> general_attention_launcher(DType dtype, int tile_rows);

}  // namespace gemmet::detail::cuda::kernels
