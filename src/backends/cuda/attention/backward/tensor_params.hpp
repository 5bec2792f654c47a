#pragma once

// What the tensor-core kernels are told, for f16 and bf16. A call is up to four launches:
//
//   prepare   each query's statistics, of which delta is one, and the packed mask
//   the jobs  on wgmma or on mma.sync
//   merge     sums that were left in f32
//   redo      the FMA kernel, which ends at once unless some result is not finite
//
// A stream is one key head of one sequence, or of all if they are packed. A job is some own rows of
// a stream, and a step takes some rows of the other side.

#include "backends/cuda/attention/backward/params.hpp"
#include "backends/cuda/attention/packed_mask.hpp"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// Beside dq, dk and dv, what a job may compute.
inline constexpr int dk_and_dv = 3;
/// The widest heads for which both fit the registers.
inline constexpr int most_joint_size = 128;
/// Up to here, jobs that compute all three skip the last quarter of a size of 128.
inline constexpr int narrow_fused_size = 96;

/// A tile of queries has `tile_rows` floats of each.
enum Statistic { logsumexp_of, delta_of, row_scale_of, statistic_count };
inline constexpr int tile_statistics = statistic_count * tile_rows;

/// Which jobs compute dq. The keys' jobs have ds anyway, so that takes five products and not seven.
enum class DqSource {
  query_jobs,
  /// Where one job has all the keys.
  stored_by_key_jobs,
  /// Into f32 sums. For each tile of queries, the jobs take turns in the order of their keys.
  /// That is as fast as atomics in any order, and the sums need no clearing.
  added_in_order,
};

/// A stream's jobs of one kind.
struct JobList {
  int gradient = dq;
  int count = 0;
  RowTiles tiles;
  int stream_tiles = 0;
  /// The longest come first.
  bool is_reversed = false;
  /// The jobs that share a tile's steps.
  Divisor parts;
  /// The heads of its side that a stream has.
  Divisor heads;
};

/// Streams run in sections, whose jobs are interleaved and whose rows should fit the L2 cache.
struct Schedule {
  JobList lists[3];
  int jobs = 0;
  int step_rows_log = tile_rows_log;
  /// The first section has the streams that the others leave over.
  int first_section_jobs = 0;
  Divisor first_section_streams;
  Divisor section_jobs;
  Divisor section_streams;
  Divisor key_heads;
};

/// A gradient's f32 sums, by head, tile and part. A tile is in the order of the accumulators: by
/// warp, by 8 columns, and by lane. Null if the jobs write the gradient itself.
struct Sums {
  float* data = nullptr;
  int parts = 1;
};

struct TensorParams : Params {
  /// The kernel's head size, up to which zeros fill the heads.
  int size = 0;
  /// A softcap, or a mask that is not packed.
  bool has_options = false;
  /// Where the keys' jobs compute dq.
  PackedMask packed_mask;
  DqSource dq_source = DqSource::query_jobs;
  Schedule schedule;
  /// The scale, times log2(e) without options, and over the softcap with one.
  float score_factor = 1;

  /// By query head and tile.
  float* statistics = nullptr;
  /// Likewise, how many jobs have added to dq in order.
  unsigned* turns = nullptr;
  unsigned* next_job = nullptr;
  Sums sums[3];
};

/// It also clears what the jobs count in.
cudaError_t launch_prepare(const TensorParams& params, const Target& target, cudaStream_t stream);
/// The merge, if there are sums, and the redo.
cudaError_t launch_finish(const TensorParams& params, const attention_loops::Params& loops,
                          const Target& target, cudaStream_t stream);

inline constexpr int mma_step_rows_log = 5;
/// All the launches, with a job of one tile a block. Null if there is too little shared memory.
Launcher<WithLoops<TensorParams>> mma_launcher(DType dtype, int size);

}  // namespace gemmet::detail::cuda::kernels::attention_backward
