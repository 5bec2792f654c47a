#pragma once

// The order of the jobs, and what each is made of.
//
// A stream's tiles are numbered by their rows, and then by their heads. Its jobs run from the last
// to the first, as a causal mask makes the last the longest. Streams come in sections, within which
// all their longest jobs come first.
//
// A job's blocks of keys are laid out backwards from the last key that it keeps. So nothing past a
// length is ever loaded, and the ragged block is the first, where TMA fills in zeros.
// With pages they are laid out from the end of that key's piece.

#include <algorithm>

#include "backends/cuda/attention/hopper/config.cuh"
#include "backends/cuda/attention/sequence.cuh"

namespace gemmet::detail::cuda::kernels::hopper_attention {

/// Packed sequences are cut into runs of rows, each of which has a job for every head of a group.
__host__ __device__ __forceinline__ QueryTiles packed_runs(const Policy& policy) {
  return {1, std::int64_t{policy.tiles_per_job} * tile_rows};
}

inline Schedule schedule_for(const AttentionParams& attention, const Policy& policy) {
  const bool is_packed = attention.query_starts.data != nullptr;
  const std::int64_t group = attention.group.value;
  const std::int64_t tiles = (attention.queries + tile_rows - 1) / tile_rows * group;
  const std::int64_t stream_jobs = is_packed
                                       ? packed_runs(policy).count(attention) * group
                                       : (tiles + policy.tiles_per_job - 1) / policy.tiles_per_job;
  const std::int64_t streams = attention.key_heads * (is_packed ? 1 : attention.sequences);
  const std::int64_t section = std::min<std::int64_t>(policy.section_streams, streams);
  return {static_cast<int>(streams * stream_jobs),
          static_cast<int>(stream_jobs),
          static_cast<int>(streams / section),
          Divisor{section * stream_jobs},
          Divisor{section},
          Divisor{std::max<std::int64_t>(streams % section, 1)},
          Divisor{attention.key_heads}};
}

struct Job {
  int batch;
  int key_head;
  /// Its first block's, in k and v.
  int first_row;
  int blocks;
  int tiles;
  /// The keys that some row keeps.
  int begin;
  int end;
};

/// A whole warp calls it, and lane w writes warpgroup w's part to `tiles[w]`. The job's first tile
/// goes to `first_warpgroup`.
template <class Config>
__device__ __forceinline__ Job deal_job(const Params& params, int index, int first_warpgroup,
                                        Tile* tiles) {
  constexpr int block_keys = Config::block_keys;
  const AttentionParams& attention = params.attention;
  const Schedule& schedule = params.schedule;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int per_job = params.policy.tiles_per_job;

  int section = index;
  int rank = schedule.section_jobs.divmod(section);
  int sequence_index = section < schedule.whole_sections
                           ? schedule.section_streams.divmod(rank)
                           : schedule.last_section_streams.divmod(rank);
  sequence_index += section * schedule.section_streams.size();
  const int key_head = schedule.key_heads.divmod(sequence_index);

  int first_tile = 0;
  if (attention.query_starts) {
    int run_index = schedule.stream_jobs - 1 - rank;
    const int part = attention.group.divmod(run_index);
    const QueryTiles::Tile run = packed_runs(params.policy).at(attention, run_index);
    sequence_index = static_cast<int>(run.sequence);
    first_tile =
        (static_cast<int>(run.first_row / tile_rows) * attention.group.size()) + (part * per_job);
  }
  const Sequence sequence = sequence_at(attention, sequence_index);
  const int queries = static_cast<int>(sequence.queries.size());
  const int keys = static_cast<int>(sequence.keys.size());
  const int stream_tiles = (queries + tile_rows - 1) / tile_rows * attention.group.size();
  if (!attention.query_starts) first_tile = stream_tiles - ((rank + 1) * per_job);
  const int count = max(min(first_tile + per_job, stream_tiles) - max(first_tile, 0), 0);

  const int place = lane - first_warpgroup + (lane < first_warpgroup ? Config::warpgroups : 0);
  const bool has_tile = lane < Config::warpgroups && place < count;
  int tile = has_tile ? max(first_tile, 0) + place : 0;
  if (params.policy.folds) tile = tile % 2 == 0 ? tile / 2 : stream_tiles - 1 - (tile / 2);
  const int head = (key_head * attention.group.size()) + attention.group.divmod(tile);
  const int query = tile * tile_rows;
  const int rows = has_tile ? min(queries - query, tile_rows) : 0;

  const auto side = [](std::int64_t bound) {
    return static_cast<int>(bound < 2 * most_rows ? bound : 2 * most_rows);
  };
  const int diagonal = query + (attention.from_bottom_right ? keys - queries : 0);
  const int band_begin = diagonal - side(attention.before);
  const int band_end = diagonal + side(attention.after) + 1;
  const int begin = max(band_begin, 0);
  const int end = min(band_end + rows - 1, keys);
  const bool has_keys = has_tile && begin < end;

  // Blocks are counted backwards from the job's end.
  const int kept_begin = __reduce_min_sync(~0U, has_keys ? begin : keys);
  const int kept_end = __reduce_max_sync(~0U, has_keys ? end : 0);
  const int piece = params.piece_rows;
  const int job_end = attention.page_table ? (kept_end + piece - 1) / piece * piece : kept_end;
  const int farthest = has_keys ? (job_end - begin + block_keys - 1) / block_keys : 0;
  const int nearest = has_keys ? (job_end - end) / block_keys : 0;
  const int blocks = __reduce_max_sync(~0U, farthest);
  const int origin = job_end - (farthest * block_keys);
  const int batch = static_cast<int>(sequence.index);
  if (lane < Config::warpgroups) {
    tiles[lane] = {blocks - farthest,
                   farthest - nearest,
                   nearest,
                   rows,
                   -origin,
                   keys - origin,
                   band_begin - origin,
                   band_end - origin,
                   sequence_index,
                   batch,
                   head,
                   static_cast<int>(sequence.queries.begin) + query,
                   query};
  }
  return {
      batch,   key_head, static_cast<int>(sequence.keys.begin) + job_end - (blocks * block_keys),
      blocks,  count,    kept_begin,
      kept_end};
}

/// The block's job after `done` of them. A whole warp calls it.
__device__ __forceinline__ int next_job(const Params& params, unsigned done) {
  if (params.counter == nullptr) {
    // Every other round runs backwards, which evens out jobs of falling length.
    const unsigned place = done % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    return static_cast<int>((done * gridDim.x) + place);
  }
  // Each job is followed by one draw, so the last wraps the counter around to 0.
  unsigned drawn = 0;
  if (threadIdx.x % 32 == 0) drawn = atomicInc(params.counter, params.schedule.jobs - 1);
  return uniform(static_cast<int>(gridDim.x + drawn));
}

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
