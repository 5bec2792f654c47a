#pragma once

// Where a sequence's queries and keys lie, from the indices that a kernel reads as it runs.

#include "backends/cuda/attention/params.hpp"

namespace gemmet::detail::cuda::kernels {

template <class T>
__device__ __forceinline__ T* row_of(const HeadArray& array, std::int64_t batch, std::int64_t head,
                                     std::int64_t row) {
  return static_cast<T*>(array.data) + (batch * array.batch) + (head * array.head) +
         (row * array.row);
}

struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  __device__ __forceinline__ std::int64_t size() const { return end - begin; }
};

__device__ __forceinline__ std::int64_t clamped(std::int64_t value, std::int64_t least,
                                                std::int64_t most) {
  return value < least ? least : (value > most ? most : value);
}

/// The rows of a packed sequence, clamped to those there are. Sequence -1 has the rows before the
/// first start, and sequence `sequences` those from the last on.
__device__ __forceinline__ Extent packed_rows(const AttentionParams& params, const Indices& starts,
                                              std::int64_t sequence, std::int64_t rows,
                                              BadIndex which) {
  const std::int64_t begin = sequence < 0 ? 0 : starts[sequence];
  const std::int64_t end = sequence < params.sequences ? starts[sequence + 1] : rows;
  if (begin < 0 || end < begin || end > rows) params.fault.report(which);
  const std::int64_t first = clamped(begin, 0, rows);
  return {first, clamped(end, first, rows)};
}

struct Sequence {
  /// Its batch in every operand, and its row of the page table.
  std::int64_t index = 0;
  /// Its rows of q, mask, out and logsumexp.
  Extent queries;
  /// Its rows of k and v, and mask's columns. With pages they begin at 0.
  Extent keys;

  /// Of its own keys, counted from 0, those that some query from `first` to `last` keeps. Those are
  /// counted from 0 too.
  __device__ __forceinline__ Extent band(const AttentionParams& params, std::int64_t first,
                                         std::int64_t last) const {
    const std::int64_t shift = params.from_bottom_right ? keys.size() - queries.size() : 0;
    const std::int64_t begin = clamped(first + shift - params.before, 0, keys.size());
    return {begin, clamped(last + shift + params.after + 1, begin, keys.size())};
  }
};

/// With query_starts, `index` may be -1 or `params.sequences`: the rows of no sequence, which have
/// no keys.
__device__ __forceinline__ Sequence sequence_at(const AttentionParams& params, std::int64_t index) {
  Sequence sequence{index, {0, params.queries}, {0, params.keys}};
  if (params.query_starts) {
    sequence.queries =
        packed_rows(params, params.query_starts, index, params.queries, BadIndex::query_starts);
    if (index < 0 || index >= params.sequences) return {0, sequence.queries, {}};
  }
  if (params.key_starts) {
    sequence.keys =
        packed_rows(params, params.key_starts, index, params.keys, BadIndex::key_starts);
  }
  if (params.lengths) {
    sequence.keys.end =
        sequence.keys.begin + clamped(params.lengths[index], 0, sequence.keys.size());
  }
  return sequence;
}

/// Where k and v hold a key: its batch or page, and its row there.
struct KeyPlace {
  std::int64_t batch;
  std::int64_t row;
};

/// Divisor's `divmod`, with a long division where that calls the 64-bit routine. Such a call in a
/// divergent loop makes ptxas doubt that the kernel's warps ever converge. It then guards every
/// shuffle and gives up uniform registers, which costs a main loop up to a quarter.
__device__ __forceinline__ std::int64_t split_by_page(const Divisor& size, std::int64_t& key) {
  int small = static_cast<int>(key);
  std::int64_t row = size.divmod(small);
  std::int64_t page = small;
  if (((key | size.value) >> 31) != 0) {
    row = key;
    page = 0;
#pragma unroll 1
    for (int bit = 62; bit >= 0; --bit) {
      const std::int64_t digit = row >> bit >= size.value ? 1 : 0;
      row -= (digit * size.value) << bit;
      page += digit << bit;
    }
  }
  key = page;
  return row;
}

/// `key` counts from the sequence's first, and some query keeps it. A page that is out of range is
/// reported, and gives a negative batch, which must not be read.
__device__ __forceinline__ KeyPlace place_of(const AttentionParams& params,
                                             const Sequence& sequence, std::int64_t key) {
  if (!params.page_table) return {sequence.index, sequence.keys.begin + key};
  const std::int64_t row = split_by_page(params.page_size, key);
  const std::int64_t page = params.page_table.at_offset((sequence.index * params.page_table_batch) +
                                                        (key * params.page_table.stride));
  if (page >= 0 && page < params.all_pages) return {page, row};
  params.fault.report(BadIndex::page_table);
  return {-1, row};
}

/// Cuts all sequences' rows into tiles. A query is `rows_per_query` rows, as when a tile takes a
/// group's heads together. Packed sequence s takes the tiles from floor(its first row / tile_rows)
/// + s + 1 on, so that a block finds its own by bisection, with no prefix sum. Some stay empty.
struct QueryTiles {
  std::int64_t rows_per_query;
  std::int64_t tile_rows;

  struct Tile {
    std::int64_t sequence;
    /// Within the sequence. It may be past the last.
    std::int64_t first_row;
  };

  __device__ __forceinline__ Tile at(const AttentionParams& params, std::int64_t tile) const {
    if (!params.query_starts) {
      const std::int64_t tiles = ((params.queries * rows_per_query) + tile_rows - 1) / tile_rows;
      return {tile / tiles, tile % tiles * tile_rows};
    }
    // Starts that are out of order could hide from the bisection, so each has a tile that checks
    // it.
    if (tile <= params.sequences) {
      packed_rows(params, params.query_starts, tile, params.queries, BadIndex::query_starts);
    }
    std::int64_t sequence = -1;
    std::int64_t first_tile = 0;
    for (std::int64_t last = params.sequences; sequence < last;) {
      const std::int64_t middle = last - ((last - sequence) / 2);
      const std::int64_t start = clamped(params.query_starts[middle], 0, params.queries);
      const std::int64_t begin = (start * rows_per_query / tile_rows) + middle + 1;
      if (begin <= tile) {
        sequence = middle;
        first_tile = begin;
      } else {
        last = middle - 1;
      }
    }
    return {sequence, (tile - first_tile) * tile_rows};
  }
};

}  // namespace gemmet::detail::cuda::kernels
