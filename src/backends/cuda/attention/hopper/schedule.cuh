#pragma once

// The order of the jobs, and what each is made of.
//
// A stream's tiles are numbered by their rows, and then by their heads. Its jobs run from the last
// to the first, as a causal mask makes the last the longest. Streams come in sections, within which
// all their longest jobs come first.
//
// A job's blocks of keys are laid out backwards from the last key that it keeps. So nothing past a
// length is ever loaded, and the ragged block is the first, where TMA fills in zeros.
// With pages they are laid out from the end of that key's piece, and with a mask from its unit's.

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
  const std::int64_t runs = ((attention.queries - 1) / packed_runs(policy).tile_rows) + 1;
  const std::int64_t stream_jobs = is_packed
                                       ? packed_tiles(runs, attention.sequences) * group
                                       : (tiles + policy.tiles_per_job - 1) / policy.tiles_per_job;
  const std::int64_t streams = attention.key_heads * (is_packed ? 1 : attention.sequences);
  const std::int64_t section = std::min<std::int64_t>(policy.section_streams, streams);
  const int whole_jobs = static_cast<int>(streams * stream_jobs) - policy.tail_jobs;
  const int tail_parts = ((policy.tiles_per_job - 1) / policy.tail_tiles) + 1;
  return {whole_jobs + (policy.tail_jobs * tail_parts),
          whole_jobs,
          Divisor{tail_parts},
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
  /// The keys that some row keeps.
  int begin;
  int end;
};

/// Goes through a block's jobs. A whole warp calls it.
template <class Config>
class Dealer {
 public:
  __device__ __forceinline__ explicit Dealer(const Params& params)
      : params_(params), attention_(params.attention) {}

  __device__ __forceinline__ bool has_job() const { return index_ < params_.schedule.jobs; }

  __device__ __forceinline__ void advance() {
    // Each job is followed by one draw, so the last wraps the counter around to 0.
    unsigned drawn = 0;
    if (threadIdx.x % 32 == 0) drawn = atomicInc(params_.counter, params_.schedule.jobs - 1);
    index_ = uniform(static_cast<int>(gridDim.x + drawn));
  }

  /// Lane w gets warpgroup w's tile.
  __device__ __forceinline__ Job deal(Tile& tile) {
    const Place place = place_of_job();
    const Sequence sequence = sequence_at(attention_, place.sequence);
    deal_rows(place, sequence, tile);
    return deal_keys(place, sequence, tile);
  }

 private:
  struct Place {
    int sequence;
    int key_head;
    /// Among its stream's jobs, from the last.
    int rank;
    /// Only a packed sequence's is known here.
    int first_tile;
    /// Its part of the job's tiles.
    int part_begin;
    int part_end;
  };

  __device__ __forceinline__ Place place_of_job() const {
    const Schedule& schedule = params_.schedule;
    int section = index_;
    int part_begin = 0;
    int part_end = params_.policy.tiles_per_job;
    if (index_ >= schedule.whole_jobs) {
      section -= schedule.whole_jobs;
      part_begin = schedule.tail_parts.divmod(section) * params_.policy.tail_tiles;
      part_end = min(part_begin + params_.policy.tail_tiles, part_end);
      section += schedule.whole_jobs;
    }
    int rank = schedule.section_jobs.divmod(section);
    int stream = section < schedule.whole_sections ? schedule.section_streams.divmod(rank)
                                                   : schedule.last_section_streams.divmod(rank);
    stream += section * schedule.section_streams.size();
    const int key_head = schedule.key_heads.divmod(stream);
    if (!attention_.query_starts) return {stream, key_head, rank, 0, part_begin, part_end};
    int run_index = schedule.stream_jobs - 1 - rank;
    const int member = attention_.group.divmod(run_index);
    const QueryTiles::Tile run = packed_runs(params_.policy).at(attention_, run_index);
    return {static_cast<int>(run.sequence),
            key_head,
            rank,
            (static_cast<int>(run.first_row / tile_rows) * attention_.group.size()) +
                (member * params_.policy.tiles_per_job),
            part_begin,
            part_end};
  }

  __device__ __forceinline__ void deal_rows(const Place& place, const Sequence& sequence,
                                            Tile& tile) {
    const int per_job = params_.policy.tiles_per_job;
    const int queries = static_cast<int>(sequence.queries.size());
    const int stream_tiles = (queries + tile_rows - 1) / tile_rows * attention_.group.size();
    const int of_job =
        attention_.query_starts ? place.first_tile : stream_tiles - ((place.rank + 1) * per_job);
    const int first = of_job + place.part_begin;
    const int count = max(min(of_job + place.part_end, stream_tiles) - max(first, 0), 0);

    // Jobs of few tiles go round the warpgroups, so that all stay busy.
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int turn = lane - next_warpgroup_ + (lane < next_warpgroup_ ? Config::warpgroups : 0);
    next_warpgroup_ = (next_warpgroup_ + count) % Config::warpgroups;
    const bool has_tile = lane < Config::warpgroups && turn < count;
    int number = has_tile ? max(first, 0) + turn : 0;
    tile.head = (place.key_head * attention_.group.size()) + attention_.group.divmod(number);
    const int rows = has_tile ? min(queries - (number * tile_rows), tile_rows) : 0;

    // Likewise a sequence's last few rows go round the warps, each of which has its own quarter of
    // the SM. The tile then starts early.
    const int spare_warps = (tile_rows - rows) / warp_rows;
    tile.rows_begin =
        has_tile ? min(static_cast<int>(ragged_jobs_ % 4), spare_warps) * warp_rows : 0;
    tile.rows_end = tile.rows_begin + rows;
    ragged_jobs_ += __any_sync(~0U, has_tile && spare_warps > 0) ? 1 : 0;
    tile.query = (number * tile_rows) - tile.rows_begin;
    tile.row = static_cast<int>(sequence.queries.begin) + tile.query;
    tile.sequence = place.sequence;
    tile.batch = static_cast<int>(sequence.index);
    const HeadArray& out = attention_.out;
    tile.out = (tile.batch * out.batch) + (tile.head * out.head) + (tile.row * out.row);
  }

  __device__ __forceinline__ Job deal_keys(const Place& place, const Sequence& sequence,
                                           Tile& tile) const {
    constexpr int block_keys = Config::block_keys;
    const auto side = [](std::int64_t bound) {
      return static_cast<int>(bound < 2 * most_rows ? bound : 2 * most_rows);
    };
    const int keys = static_cast<int>(sequence.keys.size());
    const int shift =
        attention_.from_bottom_right ? keys - static_cast<int>(sequence.queries.size()) : 0;
    const int band_begin = tile.query + shift - side(attention_.before);
    const int band_end = tile.query + shift + side(attention_.after) + 1;
    const int begin = max(band_begin + tile.rows_begin, 0);
    const int end = min(band_end + tile.rows_end - 1, keys);
    const bool has_keys = tile.rows_end > 0 && begin < end;

    const int job_begin = __reduce_min_sync(~0U, has_keys ? begin : keys);
    const int job_end = __reduce_max_sync(~0U, has_keys ? end : 0);
    const int piece = Config::adds_mask ? PackedMask::unit_rows : params_.piece_rows;
    // Blocks are counted backwards from here.
    const int anchor = Config::adds_mask || attention_.page_table
                           ? (job_end + piece - 1) / piece * piece
                           : job_end;
    const int blocks = job_end > 0 ? (anchor - job_begin + block_keys - 1) / block_keys : 0;
    const int farthest = has_keys ? (anchor - begin + block_keys - 1) / block_keys : 0;
    const int origin = anchor - (farthest * block_keys);
    tile.blocks_before = blocks - farthest;
    tile.blocks_after = has_keys ? (anchor - end) / block_keys : 0;
    tile.blocks = farthest - tile.blocks_after;
    tile.first_key = -origin;
    tile.keys_end = keys - origin;
    tile.band_begin = band_begin - origin;
    tile.band_end = band_end - origin;
    return {tile.batch,
            place.key_head,
            static_cast<int>(sequence.keys.begin) + anchor - (blocks * block_keys),
            blocks,
            job_begin,
            job_end};
  }

  const Params& params_;
  const AttentionParams& attention_;
  int index_ = static_cast<int>(blockIdx.x);
  int next_warpgroup_ = 0;
  unsigned ragged_jobs_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::hopper_attention
