#pragma once

// The parameters of the kernels for packed weights. Both make the weights the MMA's operand A,
// which they unpack in registers, and the rows its operand B.
//
// A block's tile has two sides: the gate and the same outputs of b, or else neighbouring outputs.
// Each warp takes one tile of 16 outputs from each side, or from one.

#include <cstdint>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/experts/groups.hpp"
#include "backends/cuda/gemm/norm_prologue.hpp"
#include "core/packed_format.hpp"

namespace gemmet::detail::cuda::kernels::packed {

inline constexpr int warps_log = block_threads_log - 5;
inline constexpr int warps = 1 << warps_log;
/// A thread of the epilogue takes this many neighbouring outputs.
inline constexpr int quad = 4;

/// A stack of matrices, as in PackedFormat.
struct Weights {
  /// `first` has the weights whose sums are activated: the gate, or else b. `second` is b.
  const unsigned char* first = nullptr;
  const unsigned char* second = nullptr;
  std::int64_t matrix_bytes = 0;
  std::int64_t records_offset = 0;
  std::int64_t ranges_offset = 0;
  Divisor group;
  int groups = 0;
  int tiles = 0;
  int depth = 0;
  /// Of one tile's codes.
  int tile_bytes = 0;
  int record_bytes = 0;
  DType scale_dtype = DType::f32;
  Zeros zeros = Zeros::middle;
};

/// The rows that the weights multiply.
struct Input {
  const std::uint16_t* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t tokens = 0;
  Indices take;
  /// Null, or the weights' order.
  const std::int32_t* order = nullptr;
  /// Whether cp.async and TMA can read them: whole aligned vectors, with no order.
  bool is_vectors = false;
};

struct Output {
  /// With a gate, its `bias` is the gate's bias and its `residual` is b's.
  Epilogue epilogue;
  Addends<std::int64_t> row_strides;
  Addends<std::int64_t> column_strides;
  Addends<std::int64_t> group_strides;
  int columns = 0;
  bool has_addends = false;
  /// Whether out is f32, and whether the bias and the residual are.
  bool is_wide = false;
  bool has_wide_addends = false;
  /// Whether all three are 16-bit, and whole aligned vectors along the columns.
  bool is_vectors = false;
  bool is_gated = false;
};

/// The grid: a cluster of `splits` blocks shares the k of a tile. Tiles run down a band of row
/// tiles before they move along the outputs, so that those in flight share both inputs in L2.
struct Grid {
  Divisor splits;
  Divisor band;
  Divisor column_tiles;
  int blocks = 0;
  int tile_rows = 0;
  /// Of 16 outputs: the most that a side has, and those of a column tile. The first `longer` column
  /// tiles have one more.
  int side_tiles = 0;
  int tiles_each = 0;
  int longer = 0;
  /// The threads of the epilogue that take one row.
  int row_quads_log = 0;
  /// For each block but a cluster's last, and for the cluster.
  int block_steps = 0;
  int steps = 0;

  GEMMET_INLINE int side_lines() const { return side_tiles * packed_tile; }
  /// Of a row of a tile's partial sums, in floats. The padding avoids bank conflicts.
  GEMMET_INLINE int sums_pitch() const { return (2 * side_lines()) + 4; }
};

struct Product {
  Weights weights;
  Input x;
  Output out;
  /// Its ends are absent if there is one matrix.
  experts::Groups groups;
  IndexFault fault;
  Grid grid;
};

/// The forms of mma.cu's main loop. The first two take integer zeros and rows that are vectors, and
/// scale each group's sums. The last rounds the weights.
enum class Loop : std::uint8_t {
  /// A step lies in one group.
  coarse,
  fine,
  general,
};

/// A tile of the wgmma kernel. With 8 tiles a side each warp takes both sides, and with 4 one.
struct WgmmaShape {
  int rows;
  int side_tiles;
  int blocks_per_sm;
  /// What a step takes on an H100, in microseconds.
  double step;
};
inline constexpr WgmmaShape wgmma_shapes[] = {
    {32, 8, 2, 0.41}, {64, 8, 1, 0.487}, {128, 4, 1, 0.385}, {128, 8, 1, 0.66}, {256, 4, 1, 0.611}};

/// For mma.cu. A step is 1 KiB of each of a warp's two tiles.
struct MmaParams : Product {
  static constexpr int stages = 4;
  static constexpr int warp_code_bytes = 2048;
  static constexpr int max_tile_rows = 32;
  GEMMET_INLINE static constexpr int step_depth(int bits) { return 512 / bits; }
  /// The most vectors of the rows that a thread copies in a step.
  GEMMET_INLINE static constexpr int row_copies(int tile_rows) { return tile_rows > 16 ? 4 : 2; }

  prologue::Norm norm;
  /// With a norm the rows stay in shared memory, before the stages.
  prologue::Rows normalised;
  /// The warps that share a tile's k. They take neighbouring steps.
  int k_warps_log = 0;
  /// Their places together.
  int block_depth = 0;
  /// The threads that copy one row.
  int row_threads_log = 0;
  Loop loop = Loop::general;

  /// In bytes. A stage has each warp's codes and then its records, and after those the rows.
  int ring_offset = 0;
  int stage_bytes = 0;
  int warp_bytes = 0;
  int side_record_bytes = 0;
  int x_offset = 0;
  int x_pitch = 0;
  int shared_bytes = 0;

  /// The stages whose weights a block loads before the previous kernel ends.
  int early_stages = 0;
};

/// For both, the device is current.
int most_mma_shared_bytes();
Launcher<MmaParams> mma_launcher(DType input, int bits, int tile_rows);

/// Copies the rows to `to`, in the weights' order, each padded with zeros to `pitch` elements.
struct StagingParams {
  Input x;
  experts::Groups groups;
  IndexFault fault;
  std::uint16_t* to = nullptr;
  int depth = 0;
  Divisor row_vectors;
};

cudaError_t launch_staging(const StagingParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels::packed
