#pragma once

// A sequence as one of its sides sees it, and the tiles of that side's rows.

#include "backends/cuda/attention/backward/params.hpp"
#include "backends/cuda/attention/sequence.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

__device__ __forceinline__ const Indices& starts_of(const Params& params, bool of_keys) {
  return of_keys ? params.key_starts : params.query_starts;
}

/// The rows that a sequence has room for, whatever its length. With packed ones, `index` may be -1
/// or `params.sequences`: the rows of no sequence.
__device__ __forceinline__ Extent rows_of(const Params& params, bool of_keys, std::int64_t index) {
  const std::int64_t rows = of_keys ? params.keys : params.queries;
  const Indices& starts = starts_of(params, of_keys);
  if (!starts) return {0, rows};
  return packed_rows(params, starts, index, rows,
                     of_keys ? BadIndex::key_starts : BadIndex::query_starts);
}

/// The number of a sequence's first tile, as in QueryTiles. `start` is its first row.
__device__ __forceinline__ std::int64_t first_tile(const Params& params, const RowTiles& tiles,
                                                   std::int64_t sequence, std::int64_t start) {
  if (!starts_of(params, tiles.of_keys)) return sequence * tiles.per_sequence.value;
  return (start >> tiles.rows_log) + sequence + 1;
}

template <class Index>
__device__ __forceinline__ QueryTiles::Tile tile_at(const Params& params, const RowTiles& tiles,
                                                    Index tile) {
  const Indices& starts = starts_of(params, tiles.of_keys);
  if (!starts) {
    const std::int64_t own = tiles.per_sequence.divmod(tile);
    return {tile, own << tiles.rows_log};
  }
  // Starts that are out of order could hide from the bisection, so each has a tile that checks it.
  if (tile <= params.sequences) rows_of(params, tiles.of_keys, tile);
  Index sequence = -1;
  Index first = 0;
  for (auto last = static_cast<Index>(params.sequences); sequence < last;) {
    const Index middle = last - ((last - sequence) / 2);
    const std::int64_t start =
        clamped(starts[middle], 0, tiles.of_keys ? params.keys : params.queries);
    const auto begin = static_cast<Index>(first_tile(params, tiles, middle, start));
    if (begin <= tile) {
      sequence = middle;
      first = begin;
    } else {
      last = middle - 1;
    }
  }
  return {sequence, std::int64_t{tile - first} << tiles.rows_log};
}

/// The rows of a sequence's own side from one on, and those of the other side that they keep.
struct Pairing {
  __device__ __forceinline__ Pairing(const Params& params, bool of_keys, QueryTiles::Tile tile)
      : own(rows_of(params, of_keys, tile.sequence)) {
    if (tile.sequence >= 0 && tile.sequence < params.sequences) {
      batch = tile.sequence;
      other = rows_of(params, !of_keys, batch);
      const std::int64_t queries = (of_keys ? other : own).size();
      std::int64_t keys = (of_keys ? own : other).size();
      if (params.lengths) keys = clamped(params.lengths[batch], 0, keys);
      if (!of_keys) other.end = other.begin + keys;
      live = (of_keys ? keys : queries) - tile.first_row;
      const std::int64_t shift = params.from_bottom_right ? keys - queries : 0;
      low = tile.first_row + (of_keys ? -shift - params.after : shift - params.before);
      high = tile.first_row + (of_keys ? params.before - shift : shift + params.after) + 1;
    }
    own.begin += tile.first_row;
  }

  /// The other rows that any of the first `rows` keeps, counted from `other.begin`.
  __device__ __forceinline__ Extent band(std::int64_t rows) const {
    if (live <= 0) return {};
    const std::int64_t begin = clamped(low, 0, other.size());
    return {begin, clamped(high + (live < rows ? live : rows) - 1, begin, other.size())};
  }

  std::int64_t batch = 0;
  /// Its size may be 0 or less.
  Extent own;
  Extent other;
  /// The own rows after so many are past the length, or of no sequence.
  std::int64_t live = 0;
  /// Own row r keeps the other rows from r + low up to r + high.
  std::int64_t low = 0;
  std::int64_t high = 0;
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward
