#pragma once

// From a job's number to its rows and steps.

#include "backends/cuda/attention/backward/pairing.cuh"
#include "backends/cuda/attention/backward/tensor_params.hpp"

namespace gemmet::detail::cuda::kernels::attention_backward {

struct Job {
  static constexpr int none = -1;

  int gradient;
  int steps;
  /// Its first Step.
  int column;
  int member;

  int batch;
  int head;
  /// Its first own row, in the array and in the sequence.
  int row;
  int first_row;
  /// The next six are as in Pairing.
  int rows;
  int live;
  int low;
  int high;
  int others;
  int other_row;

  /// The numbers of its first tile, counted through all heads, and of its sequence's first tile of
  /// queries in any one head.
  int own_tile;
  int query_tile;
  int part;
};

/// The steps go down the other rows, so that the jobs of a causal stream read the same ones at the
/// same time. The keys' jobs take each query head of the group in turn.
struct Step {
  __device__ __forceinline__ void advance(int members, int rows) {
    if (++member < members) return;
    member = 0;
    column -= rows;
  }

  /// Its first other row, counted from the sequence's first.
  int column;
  int member;
};

/// The head of a step's other rows.
__device__ __forceinline__ int other_head(const Params& params, const Job& job, Step step) {
  if (job.gradient != dq) return (job.head * params.group.size()) + step.member;
  int head = job.head;
  params.group.divmod(head);
  return head;
}

/// From the first tile of a group's queries to a key job's step.
__device__ __forceinline__ int tiles_past_first(const Params& params, Step step) {
  return (step.member * static_cast<int>(params.query_tiles.count)) +
         (step.column >> tile_rows_log);
}

/// The number of a key job's tile of queries, counted through all heads.
__device__ __forceinline__ int query_tile_of(const Params& params, const Job& job, Step step) {
  return (job.head * params.group.size() * static_cast<int>(params.query_tiles.count)) +
         job.query_tile + tiles_past_first(params, step);
}

__device__ __forceinline__ const float* statistics_of(const TensorParams& params, int tile) {
  return params.statistics + (std::int64_t{tile} * tile_statistics);
}

__device__ __forceinline__ Job job_at(const TensorParams& params, int index) {
  const Schedule& schedule = params.schedule;
  int stream = 0;
  if (index < schedule.first_section_jobs) {
    stream = schedule.first_section_streams.divmod(index);
  } else {
    int section = index - schedule.first_section_jobs;
    index = schedule.section_jobs.divmod(section);
    stream = schedule.first_section_streams.size() + (section * schedule.section_streams.size());
    stream += schedule.section_streams.divmod(index);
  }
  int kind = 0;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (kind == i && index >= schedule.lists[i].count) index -= schedule.lists[kind++].count;
  }
  const JobList& list = schedule.lists[kind];
  const bool of_keys = list.gradient != dq;

  Job job;
  job.gradient = list.gradient;
  job.head = (schedule.key_heads.divmod(stream) * list.heads.size()) + list.heads.divmod(index);
  job.part = list.parts.divmod(index);
  const QueryTiles::Tile tile = tile_at(
      params, list.tiles,
      (stream * list.stream_tiles) + (list.is_reversed ? list.stream_tiles - 1 - index : index));
  const Pairing pairing{params, of_keys, tile};
  const auto narrowed = [](std::int64_t value) {
    return static_cast<int>(clamped(value, -(1 << 29), 1 << 29));
  };
  job.batch = static_cast<int>(pairing.batch);
  job.row = static_cast<int>(pairing.own.begin);
  job.rows = static_cast<int>(pairing.own.size());
  job.live = static_cast<int>(pairing.live);
  job.low = narrowed(pairing.low);
  job.high = narrowed(pairing.high);
  job.others = static_cast<int>(pairing.other.size());
  job.other_row = static_cast<int>(pairing.other.begin);
  job.first_row = static_cast<int>(tile.first_row);

  const RowTiles& tiles = of_keys ? params.key_tiles : params.query_tiles;
  job.own_tile =
      (job.head * static_cast<int>(tiles.count)) + (job.first_row >> tile_rows_log) +
      (tile.sequence < 0
           ? 0
           : static_cast<int>(first_tile(params, tiles, tile.sequence, job.row - job.first_row)));
  job.query_tile =
      static_cast<int>(first_tile(params, params.query_tiles, job.batch, job.other_row));

  const Extent band = pairing.band(1 << list.tiles.rows_log);
  const int last = static_cast<int>(band.end - 1) >> schedule.step_rows_log;
  const int blocks =
      band.size() > 0 ? last + 1 - (static_cast<int>(band.begin) >> schedule.step_rows_log) : 0;
  const int steps = blocks * (of_keys ? params.group.size() : 1);
  int share = steps + list.parts.size() - 1;
  list.parts.divmod(share);
  int skipped = job.part * share;
  job.steps = max(min(share, steps - skipped), 0);
  job.member = of_keys ? params.group.divmod(skipped) : 0;
  job.column = (last - skipped) * (1 << schedule.step_rows_log);
  return job;
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
