#pragma once

// The passes of a channel norm see each image as rows and columns. A thread keeps to one column,
// whose coefficients and sums stay in its registers, and a block takes a tile.
//
//   layout           a column                      a row              a segment
//   channels last    a vector of channels          one or more pixels an element
//   small planes     a vector of an image          an image           a plane
//   planes           a channel                     a vector           a column
//
// A segment is neighbouring places in a row that have one channel. Where alignment allows no
// vectors, a column is one element wide.

#include "backends/common/channel_norm/params.hpp"
#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

struct ChannelTiling {
  bool is_vectorised = false;
  /// Whether neighbouring threads take neighbouring rows, rather than columns.
  bool is_planar = false;
  /// Whether dout alone has planes, in 16 bits. Then every tile is whole, and a warp has 4 vectors
  /// of 8 pixels, which is what ldmatrix transposes.
  bool transposes_dout = false;
  /// The size of planes that start and end within vectors, whose other elements are masked. Else 0.
  int ragged_plane = 0;
  /// Columns are `column_unit` apart in x's dimension `column_dim`, and rows likewise.
  int column_dim = 1;
  int row_dim = 2;
  int column_unit = 1;
  int row_unit = 1;
  std::int64_t columns = 1;
  std::int64_t rows = 1;
  /// A block's threads, of which any others are idle.
  int across = 1;
  int down = 1;
  /// The one of those that neighbouring threads count along.
  Divisor neighbours;

  Divisor segment_length;
  std::int64_t segments = 1;
  int tile_segments = 1;
  /// Of the threads that add up each segment's sums, which are a warp at most.
  int segment_threads_log = 0;

  /// Blocks are [parts, images, column_tiles].
  std::int64_t parts = 1;
  Divisor images;
  Divisor column_tiles;
  /// A part starts so many rows after the one before, and spans `part_rows`. Parts may interleave.
  std::int64_t part_stride = 1;
  std::int64_t part_rows = 1;
  /// From one of a thread's rows to the next.
  Divisor row_step;

  std::int64_t blocks() const { return parts * images.value * column_tiles.value; }
};

struct ChannelActivation {
  ActivationKind kind = ActivationKind::identity;
  double parameter = 0;
};

inline ChannelActivation activation_of(const channel_norm::Params& p) {
  return {p.activation.kind(), p.activation.parameter()};
}

/// The most segments in a tile, and rows for one thread: f32 sums of more would lose bits.
inline constexpr int most_tile_segments = 512;
inline constexpr int most_thread_rows = 128;

/// The blocks of each pass that an SM runs at once.
inline constexpr int moments_blocks = 4;
inline constexpr int normalise_blocks = 3;
inline constexpr int gradient_blocks = 2;

/// Any pass but a merge. The device must have had `allow_channel_passes`. With `may_prefetch` the
/// inputs of x's shape are complete before the previous kernel is.
cudaError_t launch_channel_pass(channel_norm::Pass pass, const channel_norm::Params& p,
                                const ChannelTiling& tiling, bool may_prefetch,
                                const Target& target, cudaStream_t stream);
bool allow_channel_passes(DType dtype);
cudaError_t launch_channel_merge(channel_norm::Pass pass, const channel_norm::Params& p,
                                 const Target& target, cudaStream_t stream);
/// The whole call, with no scratch.
cudaError_t launch_whole_groups(const channel_norm::Params& p, const Target& target,
                                cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
