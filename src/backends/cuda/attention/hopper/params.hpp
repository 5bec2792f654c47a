#pragma once

// What the Hopper attention kernel is told.
//
// A tile is 64 queries of one head, and is one warpgroup's. A stream is the keys and values of one
// sequence's key head. A job is a few tiles of one stream, which a thread block takes together, so
// that they share each block of keys that it loads.

#include <cuda.h>

#include "backends/cuda/attention/packed_mask.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels::hopper_attention {

inline constexpr int tile_rows = 64;
/// The kernel counts queries and keys in 32 bits, and adds a few such numbers.
inline constexpr int most_rows = 1 << 28;

/// What one kernel is compiled for.
struct KernelShape {
  /// The most. TMA fills smaller heads up with zeros.
  int head_size;
  int block_keys;
  /// The consumers.
  int warpgroups;
  /// A stage is a block of k or of v.
  int key_stages;
  /// For each warpgroup.
  int query_stages;
  /// Whether a block's softmax runs under the block before's product with v, in more registers.
  bool overlaps;
  bool holds_q_in_registers;
  /// What a busy SM spends on one tile: for each block of keys, and beside those. Fitted on an
  /// H100.
  double block_microseconds;
  double tile_microseconds;
  /// Whether it takes calls with a mask, and no others. A block's entries need registers too.
  bool adds_mask = false;
};

/// By rising head size. Short blocks waste less of a short sequence, and leave registers for more
/// warpgroups, which hide each other's prologues and epilogues.
inline constexpr KernelShape kernel_shapes[] = {
    {64, 128, 3, 8, 2, true, false, 0.477, 0.60},
    {64, 80, 4, 8, 2, false, false, 0.326, 0.44},
    {64, 64, 4, 8, 2, true, false, 0.265, 0.46},
    {64, 64, 4, 8, 2, false, false, 0.33, 0.46, true},
    {96, 96, 3, 5, 2, true, false, 0.44, 0.80},
    {96, 96, 3, 5, 2, false, false, 0.55, 0.80, true},
    {128, 128, 2, 5, 1, true, true, 0.73, 1.20},
    {128, 128, 3, 5, 1, false, false, 0.70, 1.25},
    {128, 80, 3, 8, 1, false, false, 0.53, 1.25, true},
    {256, 80, 2, 4, 1, true, false, 0.80, 2.00},
    {256, 80, 2, 4, 1, false, false, 0.95, 2.00, true},
};

/// q, k or v, by column, row, head and batch. A dimension that is broadcast has a size of 1.
///
/// Pages are by column, row of a piece, and offset in 16-byte vectors. So a box that starts at row
/// n of a piece, and n rows early in its offset, has zeros for its last n rows. The map must begin
/// at the array: TMA faults on a base that is not mapped, even where it reads nothing there.
struct HeadMap {
  CUtensorMap map;
  int last_head;
  int last_batch;
  /// For pages, in vectors.
  int page_step;
  int head_step;
  int row_step;
};

/// How the work is dealt out. None of it changes a result's accuracy.
struct Policy {
  /// Up to the kernel's warpgroups.
  int tiles_per_job = 1;
  /// The streams whose jobs are interleaved, longest first. They should fit the L2 cache.
  int section_streams = 1;
  bool ping_pongs = false;
  /// Against wave quantisation, so many of the last jobs are cut into parts of so many tiles.
  int tail_jobs = 0;
  int tail_tiles = 1;
};

/// The launcher derives it.
struct Schedule {
  /// Each part of a job that is cut counts as one.
  int jobs = 0;
  int whole_jobs = 0;
  Divisor tail_parts;
  int stream_jobs = 0;
  int whole_sections = 0;
  Divisor section_jobs;
  Divisor section_streams;
  Divisor last_section_streams;
  Divisor key_heads;
};

/// The launcher derives these too. A weight is exp2(exponent * score), where `exponent` must be
/// positive for the largest score to have the largest weight. For any other scale, and for a
/// softcap, a second kernel first turns a score into `before * score` or `cap * tanh` of that.
struct ScoreScales {
  float exponent = 1;
  float before = 1;
  float cap = 0;
};

struct Params {
  HeadMap q;
  HeadMap k;
  HeadMap v;
  Policy policy;
  Schedule schedule;
  /// Blocks draw their jobs from it, and leave it 0.
  unsigned* counter = nullptr;
  /// The rows of k's and v's boxes. With pages it divides their size and a block's.
  int piece_rows = 0;
  ScoreScales scales;
  PackedMask mask;
  AttentionParams attention;
};

/// `shape` is an index of `kernel_shapes`. Null if the kernel cannot be loaded.
Launcher<Params> f16_launcher(int shape);
Launcher<Params> bf16_launcher(int shape);

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
