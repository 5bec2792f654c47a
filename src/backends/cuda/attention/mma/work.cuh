#pragma once

// Which rows and keys a block takes, from the lengths and starts that it reads as it runs.

#include "backends/cuda/attention/mma/params.hpp"
#include "backends/cuda/attention/mma/ptx.cuh"
#include "backends/cuda/attention/sequence.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// For an index that is not negative, which halves the instructions.
__device__ __forceinline__ std::int64_t times(int index, std::int64_t stride) {
  return static_cast<unsigned>(index) * stride;
}

/// An i32 or i64, in halves so that nothing waits for it until it is used.
struct LoadedIndex {
  std::uint32_t low = 0;
  std::uint32_t high = 0;

  __device__ __forceinline__ static const char* address(const Indices& indices,
                                                        std::int64_t offset) {
    return static_cast<const char*>(indices.data) + (offset * (indices.is_wide ? 8 : 4));
  }
  __device__ __forceinline__ static LoadedIndex at(const Indices& indices, const char* address,
                                                   bool exists) {
    return {load_from_l2(address, exists), load_from_l2(address + 4, exists && indices.is_wide)};
  }
  __device__ __forceinline__ std::int64_t value(const Indices& indices) const {
    return indices.is_wide ? static_cast<std::int64_t>((std::uint64_t{high} << 32U) | low)
                           : static_cast<std::int32_t>(low);
  }
  __device__ __forceinline__ bool operator==(const LoadedIndex& other) const {
    return ((low ^ other.low) | (high ^ other.high)) == 0;
  }
};

/// Keys, counted from the sequence's first.
struct KeyRange {
  int begin = 0;
  int end = 0;

  __device__ __forceinline__ bool holds(int key) const { return begin <= key && key < end; }
  __device__ __forceinline__ bool covers(KeyRange other) const {
    return begin <= other.begin && other.end <= end;
  }
  __device__ __forceinline__ KeyRange within(KeyRange other) const {
    return {max(begin, other.begin), min(end, other.end)};
  }
  __device__ __forceinline__ bool is_empty() const { return end <= begin; }
};

/// The keys that the query at `place` keeps, of `length`. They may begin below 0.
__device__ __forceinline__ KeyRange band_at(const Params& params, int place, int length) {
  return {place - params.reach_before, min(place + params.reach_after + 1, length)};
}

struct Work {
  /// Its batch in every operand.
  int sequence = 0;
  /// False for the packed rows outside every sequence, which have no sink.
  bool is_of_sequence = true;
  int key_head = 0;
  /// Where the sequence starts in q, and in k.
  int first_query = 0;
  int first_key = 0;
  int length = 0;
  /// What `length` was read from, unless sequences are packed.
  LoadedIndex given_length;
  /// The place of query 0.
  int shift = 0;

  /// The tile, among the sequence's rows. It may have none.
  int first_row = 0;
  int rows = 0;

  int split = 0;
  int used_splits = 1;
  /// The split's keys that some row keeps. No other is read.
  KeyRange keys;

  __device__ __forceinline__ bool is_idle() const { return rows <= 0 || split >= used_splits; }

  /// Of a row of the tile. Those past its last repeat that one.
  __device__ __forceinline__ int place_of(const Params& params, int row) const {
    int query = first_row + min(row, rows - 1);
    params.group.divmod(query);
    return query + shift;
  }

  /// The keys that any of some rows keeps, and those that all of them do.
  struct Bands {
    KeyRange any;
    KeyRange all;
  };
  __device__ __forceinline__ Bands bands_of(const Params& params, int row, int count) const {
    const KeyRange first = band_at(params, place_of(params, row), length);
    const KeyRange last = band_at(params, place_of(params, row + count - 1), length);
    return {{first.begin, last.end}, {last.begin, first.end}};
  }

  /// In elements: where q, mask, sinks, out or logsumexp has a row of the tile.
  __device__ __forceinline__ std::int64_t offset_of(const Params& params, const HeadArray& array,
                                                    int row) const {
    int query = first_row + min(row, rows - 1);
    const int head = (key_head * params.group.size()) + params.group.divmod(query);
    return times(sequence, array.batch) + times(head, array.head) +
           times(first_query + query, array.row);
  }
  template <class T>
  __device__ __forceinline__ T* address_of(const Params& params, const HeadArray& array,
                                           int row) const {
    return static_cast<T*>(array.data) + offset_of(params, array, row);
  }
};

__device__ __forceinline__ bool is_packed(const Params& params) {
  return params.query_starts || params.key_starts;
}

__device__ __forceinline__ LoadedIndex load_length(const Params& params, int sequence) {
  const Indices& lengths = params.lengths;
  return LoadedIndex::at(lengths, LoadedIndex::address(lengths, times(sequence, lengths.stride)),
                         static_cast<bool>(lengths));
}

/// Splits begin at whole tiles of keys, counted from the sequence's first.
__device__ __forceinline__ void take_split(const Params& params, Work& work) {
  const KeyRange band = work.bands_of(params, 0, work.rows).any.within({0, work.length});
  if (band.is_empty()) return;
  work.keys = band;
  if (params.splits.size() == 1) return;
  const int first = band.begin >> params.tile_keys_log << params.tile_keys_log;
  const int span = band.end - first;
  work.used_splits = max(max(min(span >> params.short_split_log, params.filling_splits), 1),
                         min(span >> params.long_split_log, params.splits.size()));
  const unsigned last_tile = static_cast<unsigned>(span - 1) >> params.tile_keys_log;
  const int each = static_cast<int>((last_tile / work.used_splits) + 1) << params.tile_keys_log;
  const int begin = first + (min(work.split, work.used_splits) * each);
  work.keys = band.within({begin, begin + each});
}

/// Unless sequences are packed, it reports no fault and may precede the PDL wait, as a guess.
__device__ __forceinline__ Work work_of(const Params& params, int block) {
  Work work;
  work.split = params.splits.divmod(block);
  int head = params.section_heads.divmod(block);
  // Under a causal mask the last tiles take longest, so they start first.
  const int tile = params.tiles.size() - 1 - params.tiles.divmod(block);
  head += block * params.section_heads.size();
  if (head >= params.heads) return work;
  work.key_head = params.heads_per_sequence.divmod(head);
  work.sequence = head;
  work.first_row = tile * params.tile_rows;

  int queries = static_cast<int>(params.queries);
  if (is_packed(params)) {
    std::int64_t index = head;
    if (params.query_starts) {
      const QueryTiles::Tile found =
          QueryTiles{params.group.value, params.tile_rows}.at(params, tile);
      index = found.sequence;
      work.first_row = static_cast<int>(found.first_row);
    }
    const Sequence sequence = sequence_at(params, index);
    work.sequence = static_cast<int>(sequence.index);
    work.is_of_sequence = index >= 0 && index < params.sequences;
    work.first_query = static_cast<int>(sequence.queries.begin);
    work.first_key = static_cast<int>(sequence.keys.begin);
    work.length = static_cast<int>(sequence.keys.size());
    queries = static_cast<int>(sequence.queries.size());
  } else {
    work.given_length = load_length(params, work.sequence);
    work.length = static_cast<int>(
        params.lengths ? clamped(work.given_length.value(params.lengths), 0, params.keys)
                       : params.keys);
  }
  work.shift = params.from_bottom_right ? work.length - queries : 0;
  work.rows = min((queries * params.group.size()) - work.first_row, params.tile_rows);
  if (work.rows > 0) take_split(params, work);
  return work;
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
