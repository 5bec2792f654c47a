#pragma once

#include "backends/cuda/kernels/nest.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct PoolingAxis {
  std::int64_t size = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
  Divisor dilation;
  Divisor outputs;
  Offsets strides;
};

/// How blocks share dense planes: each takes several whole ones, or a band of one's output rows.
struct PlaneTiles {
  int planes = 1;
  int rows = 1;
  Divisor bands;
  /// How many threads share a column of outputs.
  Divisor sharers;
  int shared_bytes = 0;
};

struct Pooling {
  Formula formula;
  std::int64_t images = 1;
  /// In vectors, for the kernel that takes channels by vectors.
  Divisor channels;
  Offsets image_strides;
  Offsets channel_strides;
  /// Depth, height and width.
  PoolingAxis axes[3];
  bool counts_padding = false;
  /// For any windows: whether neighbouring threads take channels, and whether indices are i64.
  bool channels_are_inner = false;
  bool has_wide_indices = false;
  PlaneTiles tiles;
};

/// A thread an output, with any strides, dilation and indices.
Launcher<Pooling> any_pooling_launcher(DType dtype, bool is_max);

// These two take no dilation and no indices, and count within an image in 32 bits.

/// Channels are contiguous, in whole aligned vectors. A window holds up to `taps` pixels.
Launcher<Pooling> channel_pooling_launcher(DType dtype, bool is_max, std::int64_t taps);
/// x is dense NCHW, and goes through shared memory. `square` is the window's side, or 0.
Launcher<Pooling> plane_pooling_launcher(DType dtype, bool is_max, std::int64_t square,
                                         std::int64_t row_stride);

/// One window over evenly spaced pixels.
struct GlobalPooling {
  Formula formula;
  std::int64_t images = 1;
  Divisor channels;
  Offsets image_strides;
  Offsets channel_strides;
  std::int64_t pixels = 1;
  std::int64_t pixel_stride = 1;
  /// 2 to this power of a block's threads lie side by side in memory.
  int lanes_log = 0;
  /// How many blocks share a window. If several, their results meet in the workspace.
  Divisor parts;
  std::int64_t pixels_per_part = 1;
};

/// Contiguous pixels. Unless planes are whole aligned vectors, a vector has no more than the lanes.
Launcher<GlobalPooling> global_plane_launcher(DType dtype, bool is_max);
/// Lanes take channels, by aligned vectors or one at a time.
Launcher<GlobalPooling> global_channel_launcher(DType dtype, bool is_max, bool by_vectors);

}  // namespace gemmet::detail::cuda::kernels
