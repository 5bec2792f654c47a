#pragma once

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/nest.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/pool/lanes.hpp"

namespace gemmet::detail::cuda::kernels {

struct PoolOffsets {
  std::int64_t x = 0;
  std::int64_t out = 0;
  std::int64_t indices = 0;
  std::int64_t taps = 0;
};

/// One spatial dimension.
struct PoolAxis {
  /// Of x.
  std::int64_t size = 1;
  /// The window's size and stride.
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  /// The padding.
  std::int64_t before = 0;
  std::int64_t after = 0;
  Divisor dilation;
  Divisor outputs;
  PoolOffsets strides;
};

/// A plane is one channel of one image. A block's tile is several whole planes, or one band of a
/// plane's output rows.
struct PlaneTiles {
  int planes = 1;
  /// Output rows in a band, and bands in a plane.
  int rows = 1;
  Divisor bands;
  /// How many threads share a column of a tile's outputs.
  Divisor column_threads;
  int shared_bytes = 0;
};

struct PoolParams {
  const void* x = nullptr;
  void* out = nullptr;
  /// These two are null if absent.
  void* indices = nullptr;
  std::uint8_t* taps = nullptr;
  std::int64_t images = 1;
  /// The channels-last kernel counts them in pieces.
  Divisor channels;
  PoolOffsets image_strides;
  PoolOffsets channel_strides;
  /// Depth, height and width.
  PoolAxis axes[3];
  bool counts_padding = false;
  /// For any_pooling_launcher: whether consecutive threads take consecutive channels.
  bool is_channels_last = false;
  bool indices_are_i64 = false;
  /// For plane_pooling_launcher.
  PlaneTiles tiles;
};

/// A thread an output, with any strides, dilation, indices and taps.
Launcher<PoolParams> any_pooling_launcher(DType dtype, bool is_max);

/// Maxima with their taps or indices, in f16, bf16 or f32, with 32-bit offsets within an image.
/// A window has under 2^16 taps.
struct ArgmaxParams {
  PoolParams pool;
  LaneGroups lanes;
  Divisor row_taps{};
  Divisor column_taps{};
};
Launcher<ArgmaxParams> argmax_pooling_launcher(DType dtype, bool is_vectorised);

// These two take no dilation and no indices, and use 32-bit offsets within an image.

/// Channels must be contiguous, in whole aligned pieces of 2 to 16 bytes. A window covers up to
/// `taps` pixels.
Launcher<PoolParams> channel_pooling_launcher(DType dtype, bool is_max, int piece,
                                              std::int64_t taps);
/// x must be dense NCHW. `side` is a square window's size, or 0 for any other.
Launcher<PoolParams> plane_pooling_launcher(DType dtype, bool is_max, std::int64_t side,
                                            std::int64_t row_stride);

/// One window over the whole image, whose pixels have a single stride.
struct GlobalPoolParams {
  const void* x = nullptr;
  void* out = nullptr;
  /// The workspace, which holds each split's partial result if there are several.
  void* partials = nullptr;
  std::int64_t images = 1;
  Divisor channels;
  PoolOffsets image_strides;
  PoolOffsets channel_strides;
  std::int64_t pixels = 1;
  std::int64_t pixel_stride = 1;
  /// log2 of the lanes: the consecutive threads that go along a plane's pixels, or along channels.
  int lanes_log = 0;
  /// How many parts a window is reduced in. If several, a second kernel combines them.
  Divisor splits;
  std::int64_t pixels_per_split = 1;
};

/// For contiguous pixels. Unless planes are whole aligned vectors, there must be a lane for each
/// element of a vector.
Launcher<GlobalPoolParams> global_plane_launcher(DType dtype, bool is_max);
/// Each lane takes one channel, or an aligned vector of them.
Launcher<GlobalPoolParams> global_channel_launcher(DType dtype, bool is_max, bool is_vectorised);

}  // namespace gemmet::detail::cuda::kernels
