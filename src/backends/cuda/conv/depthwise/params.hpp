#pragma once

// The depthwise kernel's parameters. A block computes a tile of one image: some channels of some
// rows and columns. It stages the tile's filters and its patch of x, halo included, in shared
// memory. A thread's item is a run of neighbouring outputs in a row, for a quad of channels.

#include <utility>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"
#include "backends/cuda/conv/axis.hpp"

namespace gemmet::detail::cuda::kernels::depthwise {

inline constexpr int quad = 4;
/// The lengths of a run that there are kernels for. Most models' planes are multiples of 7 wide.
/// In planes, neighbouring threads take neighbouring runs, so an even one has bank conflicts.
using PlanarRuns = std::integer_sequence<int, 1, 3, 5, 7>;
using ChannelsLastRuns = std::integer_sequence<int, 2, 4, 7>;
inline constexpr int most_shared_bytes = 96 << 10;
/// What `__launch_bounds__` leaves room for on an SM.
inline constexpr int resident_threads = 3 * block_threads;
/// The loads that a thread has in flight: of x's elements when it gathers, and of quads of weights.
inline constexpr int gather_batch = 32;
inline constexpr int filter_batch = 6;
/// The same of weights, while x is being loaded too.
inline constexpr int early_filter_batch = 2;

/// A dilation of d is run as d plain convolutions, the phases, each over every dth element. So a
/// tile's outputs and its patch's inputs are both `dilation` apart.
struct TiledAxis : ConvAxis {
  Divisor phases;
  /// In all phases together.
  Divisor tiles;
  /// The outputs in a tile, and the inputs in its patch.
  int tile = 0;
  int patch = 0;
  /// In shared memory, in quads.
  int pitch = 0;
};

/// How a channels-last patch is fetched with cp.async. A thread keeps its place in a row.
struct PatchCopy {
  /// Of one copy: 16, 8 or 4. With 0 the patch is gathered.
  int bytes = 0;
  Divisor per_pixel;
  Divisor per_row;
  /// The rows that the block copies side by side.
  int rows = 0;
};

/// How a patch is gathered: only the part of it that can lie inside x.
struct PatchGather {
  /// The neighbours in a row that one load takes: 1 or 2.
  int pixels = 1;
  Divisor loads_per_row;
  Divisor rows;
  int count = 0;
};

/// Blocks go through a dense x roughly in order, and in step: all load, and then all compute. So
/// each has L2 fetch an equal share of x, some blocks ahead, which keeps DRAM busy meanwhile.
struct Prefetch {
  /// In 16-byte vectors. With none, nothing is fetched.
  int share = 0;
  int total = 0;
  int blocks_ahead = 0;
};

/// How a tile's results leave through shared memory, where they lie as [channel][row][column], or
/// for channels-last images whose stores would be of single elements, as [row][column][channel].
struct Staging {
  /// In bytes, from the start of shared memory.
  int offset = 0;
  /// In elements.
  int row_pitch = 0;
  int plane_pitch = 0;
  /// A segment is a row of the tile, or all of them if they follow one another in out. With the
  /// channels last it is a pixel, and `segments` counts those in a row.
  bool joins_rows = false;
  /// Whether the whole tile is one run of aligned vectors in out.
  bool joins_planes = false;
  Divisor segments;
  Divisor stores_per_segment;
};

/// Every offset fits 32 bits.
struct alignas(16) Params {
  const void* x = nullptr;
  const void* w = nullptr;
  Epilogue epilogue;
  ConvStrides image_strides;
  /// w's is the stride between filters.
  ConvStrides channel_strides;
  TiledAxis rows;
  TiledAxis columns;
  /// In the patch, between the inputs of a filter's neighbouring columns.
  int tap_gap = 1;
  /// Of out.
  int channels = 0;
  /// A quad is two pairs of channels. These are the distances between quads, and between the pairs.
  /// Where out takes only pairs, they lie half a tile apart, so that a warp stores whole sectors.
  int quad_step = quad;
  int pair_gap = 2;
  /// The filters for each of x's channels.
  Divisor multiplier;

  /// The tiles along the channels, and the quads and the 16-byte vectors in each.
  Divisor slices;
  Divisor quads;
  Divisor vectors;
  /// A tile's rows, and the runs in each.
  Divisor tile_rows;
  Divisor runs;
  int items = 0;

  /// A quad's filter in shared memory is its taps and then its bias, in f32.
  Divisor filter_entries;
  Divisor filter_columns;
  int filter_pitch = 0;
  /// In bytes, from the start of shared memory.
  int patch_offset = 0;
  int patch_vectors = 0;
  int quad_pitch = 0;
  PatchCopy copy;
  PatchGather gather;
  Prefetch prefetch;
  Staging staging;
  /// The elements in a store to out.
  int store_width = 1;
  bool has_epilogue = false;
  /// Whether out and the residual can both be read as aligned quads.
  bool has_quad_addends = false;

  int blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

/// A planar kernel is for x whose channels are not contiguous. Null if the kernel cannot be loaded.
Launcher<Params> f16_launcher(bool is_planar, int run);
Launcher<Params> bf16_launcher(bool is_planar, int run);
Launcher<Params> f32_launcher(bool is_planar, int run);

}  // namespace gemmet::detail::cuda::kernels::depthwise
