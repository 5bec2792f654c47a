#pragma once

// The kernel for a decoding step's products: a few 16-bit rows by K-major weights, which TMA
// streams through shared memory once. A norm of the rows and a gate are fused.

#include <cuda.h>

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/gemm/norm_prologue.hpp"

namespace gemmet::detail::cuda::kernels::streamed {

inline constexpr int max_rows = 64;
inline constexpr int max_normalised_rows = prologue::max_rows;
inline constexpr int max_stages = 8;

/// In each step, each warp multiplies 16 lines of weights by one chunk of k. A line is one output's
/// weights in one matrix.
inline constexpr int warps_log = block_threads_log - 5;
inline constexpr int warp_lines = 16;
inline constexpr int chunk_k = 64;
inline constexpr int chunk_bytes = 2 * chunk_k;
/// A thread of the epilogue takes this many neighbouring outputs.
inline constexpr int quad = 4;

using prologue::Norm;

/// See producer.cuh. The distances count steps.
struct Prefetch {
  /// The most that the prefetches lead the loads by.
  int ahead = 0;
  /// How long before its last step a block lets the next kernel start.
  int lead = 0;
  /// Cycles from one step's prefetch to the next.
  int interval = 0;
};

/// In bytes. With a norm, the rows, the scale and the bias come first. A stage has a box of each
/// matrix, and without a norm one of the rows.
struct SharedLayout {
  int row_pitch = 0;
  int affine_offset = 0;
  int ring_offset = 0;
  int stages = 0;
  int stage_bytes = 0;
  /// In a stage.
  int second_offset = 0;
  int x_offset = 0;
  /// What TMA writes to a stage.
  int step_bytes = 0;
  int bytes = 0;
};

struct Params {
  /// Each is indexed by a place in a chunk, a line or row, and a chunk. So one box has a whole
  /// step. `first` has the weights whose sums are activated: b, or else the gate, and b is then
  /// `second`.
  CUtensorMap x{};
  CUtensorMap first{};
  CUtensorMap second{};
  /// With a gate, its `bias` is the gate's bias and its `residual` is b's.
  Epilogue epilogue;
  Addends<std::int64_t> row_strides;
  Addends<std::int64_t> output_strides;
  Norm norm;
  Prefetch prefetch;
  SharedLayout shared;
  /// Whether out and the addends are f32.
  bool is_wide = false;
  bool is_gated = false;
  /// For batch invariance, as gemm/invariant.hpp describes it. There is then no norm or split.
  bool is_in_order = false;
  int rows = 0;
  int outputs = 0;
  int k = 0;

  /// A tile is these many quads of outputs. Its k is split among a cluster's blocks, and each
  /// block's share among some of its warps. Without a split, a block takes one tile after another.
  Divisor tile_quads;
  int tiles = 0;
  int clusters = 0;
  int splits_log = 0;
  int k_warps_log = 0;
  /// A step has a chunk for each of those warps, or else they are summed in order by one.
  int step_chunks_log = 0;
  /// For one block.
  int tile_steps = 0;

  GEMMET_INLINE int tile_outputs() const { return quad * static_cast<int>(tile_quads.value); }
  /// As many as the warps have room for.
  GEMMET_INLINE int tile_lines() const { return warp_lines << (warps_log - k_warps_log); }
  /// Of a row of a tile's partial sums, in floats. The padding avoids bank conflicts.
  GEMMET_INLINE int sums_pitch() const { return tile_lines() + 4; }
};

/// The most that `SharedLayout::bytes` may be.
inline constexpr int most_shared_bytes = 226 * 1024;
/// The device is a Hopper, and current.
Launcher<Params> launcher(DType input, const Params& params);

}  // namespace gemmet::detail::cuda::kernels::streamed
