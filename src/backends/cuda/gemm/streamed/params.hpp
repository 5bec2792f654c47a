#pragma once

// The kernel for a decoding step's products: a few 16-bit rows by K-major weights, which stream
// through shared memory once. A norm of the rows and a gate are fused.

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cuda::kernels::streamed {

inline constexpr int max_rows = 64;
/// With a norm, whose rows stay in shared memory.
inline constexpr int max_normalised_rows = 8;
inline constexpr int max_stages = 8;

/// In each step, each warp multiplies 16 lines of weights by 64 of k. A line is one output's
/// weights in one matrix.
inline constexpr int warps_log = block_threads_log - 5;
inline constexpr int warp_lines = 16;
inline constexpr int warp_k = 64;
inline constexpr int warp_bytes = 2 * warp_lines * warp_k;
inline constexpr int step_bytes = warp_bytes << warps_log;

/// Its lines are whole, aligned 16-byte vectors.
struct Matrix {
  const void* data = nullptr;
  /// In bytes.
  std::int64_t pitch = 0;
};

struct Norm {
  /// Contiguous and aligned, or null.
  const void* scale = nullptr;
  const void* bias = nullptr;
  /// Of each of those, or 0.
  int scale_bytes = 0;
  int bias_bytes = 0;
  RowSettings<float> settings{};
  int row_threads_log = 0;
  bool is_present = false;
  bool is_centred = false;
};

/// See prefetch.cuh. The distances count steps.
struct Prefetch {
  /// The most that the prefetches lead the loads by.
  int ahead = 0;
  /// How long before its last step a block lets the next kernel start.
  int lead = 0;
  /// Cycles from one step's prefetch to the next.
  int interval = 0;
};

struct Params {
  Matrix x;
  /// The weights whose sums are activated: b, or else the gate.
  Matrix first;
  /// With a gate, b.
  Matrix second;
  /// With a gate, its `bias` is the gate's bias and its `residual` is b's.
  Epilogue epilogue;
  Addends<std::int64_t> row_strides;
  Addends<std::int64_t> output_strides;
  Norm norm;
  Prefetch prefetch;
  DType out_dtype = DType::f32;
  bool is_gated = false;
  int rows = 0;
  int outputs = 0;
  int k = 0;

  /// A tile is these many outputs. Its k is split among a cluster's blocks, and each block's share
  /// among some of its warps. Without a split, a block takes one tile after another.
  Divisor tile_outputs;
  int tiles = 0;
  int clusters = 0;
  int splits_log = 0;
  int k_warps_log = 0;
  /// For one block.
  int tile_steps = 0;

  /// Shared memory has the normalised rows, if any, and then the stages. A stage has a step's
  /// weights, and without a norm its part of the rows. All are in bytes.
  int x_pitch = 0;
  int ring_offset = 0;
  int stage_bytes = 0;
  int stages = 0;
  int shared_bytes = 0;

  GEMMET_INLINE int tile_lines() const { return warp_lines << (warps_log - k_warps_log); }
  GEMMET_INLINE int step_k() const { return warp_k << k_warps_log; }
  /// Of a row of a tile's partial sums, in floats. The padding avoids bank conflicts.
  GEMMET_INLINE int sums_pitch() const { return tile_lines() + 4; }
};

/// The most that `Params::shared_bytes` may be, on the current device.
int most_shared_bytes();
/// The device is current.
Launcher<Params> launcher(DType input, int rows);

}  // namespace gemmet::detail::cuda::kernels::streamed
