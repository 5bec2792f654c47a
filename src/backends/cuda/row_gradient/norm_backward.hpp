#pragma once

// The gradients of the row norms. The rows of a group, which share their parameters, are dealt to
// `parts`. Each part sums dscale and dbias over its rows, and a second kernel adds the parts' sums
// in a fixed order.

#include "backends/cuda/common/span.hpp"
#include "backends/cuda/norm/fused_rows.hpp"

namespace gemmet::detail::cuda::kernels {

struct NormBackwardOffsets {
  std::int64_t x = 0;
  std::int64_t residual = 0;
  std::int64_t scale = 0;
  std::int64_t dout = 0;
  std::int64_t dsum = 0;
  std::int64_t dx = 0;
  std::int64_t dresidual = 0;
  std::int64_t dscale = 0;
  std::int64_t dbias = 0;
};

/// An input whose rows pass through the pipeline.
struct PipelinedArray : TypedArray {
  Span span;
  /// Where it lies in a row's slot, in bytes.
  int offset = 0;
};

struct NormBackwardParams {
  PipelinedArray x;
  PipelinedArray residual;
  PipelinedArray dout;
  PipelinedArray dsum;
  TypedArray scale;
  TypedArray dx;
  TypedArray dresidual;
  TypedArray dscale;
  TypedArray dbias;
  bool is_rms = false;
  bool accumulate = false;
  double epsilon = 0;
  double inverse_length = 1;

  int parts = 1;
  /// [group][part][dscale, dbias][column], in the accumulator's dtype. Null if nothing is merged.
  void* partials = nullptr;
  /// As in RowGroup.
  int row_threads = 1;
  int blocks_per_row = 1;
  int rows_per_block = 1;

  // For the pipelined kernel.
  /// A line is the rows along one dimension, which `rows` then leaves out. Each has its own parts.
  int line_rows = 1;
  Divisor line_parts;
  NormBackwardOffsets row_pitch;
  /// Of each block of a cluster, but the last.
  int block_columns = 0;
  /// A slot holds a block's columns of one row of each input.
  int slot_bytes = 0;
  int shared_bytes = 0;

  NormSplit split;

  Nest<NormBackwardOffsets> groups;
  /// Within a group.
  Nest<NormBackwardOffsets> rows;
  Nest<NormBackwardOffsets> columns;
};

/// How the pipelined kernel's threads hold their columns, which takes all of an SM's registers.
struct NormTiling {
  int per_thread;
  int most_threads;
};
/// For rows that are all of one 16-bit dtype, with no residual or dresidual.
inline constexpr NormTiling narrow_tiling{32, 384};
inline constexpr NormTiling mixed_tiling{16, 512};
/// The pipeline is a double buffer. On an H100, more stages made it slower.
inline constexpr int norm_stages = 2;
/// What the pipelined kernel needs beside its dynamic shared memory.
inline constexpr int norm_static_shared_bytes = 5120;
inline constexpr int most_any_norm_threads = 512;

/// A part is a cluster.
struct PipelinedNorm {
  Launcher<NormBackwardParams> launcher = nullptr;
  int resident_clusters = 0;
};
// The device must be current. Aligned rows are whole vectors in the first, and whole quads in the
// second. Unaligned narrow rows take whole warps.
PipelinedNorm narrow_norm(const NormBackwardParams& params, bool is_aligned, const Target& target);
PipelinedNorm mixed_norm(const NormBackwardParams& params, bool is_aligned, const Target& target);

/// A part is a block for each tile of columns. `has_quads` covers dscale and dbias too.
Launcher<NormBackwardParams> split_norm_backward_launcher(bool has_quads);

/// A part is the threads of one row, and keeps its sums in `partials`.
Launcher<NormBackwardParams> any_norm_launcher(const NormBackwardParams& params);

/// Does nothing without `partials`.
cudaError_t launch_norm_merge(const NormBackwardParams& params, const Target& target,
                              cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
