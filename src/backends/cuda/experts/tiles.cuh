#pragma once

// The order of a grouped product's tiles.

#include "backends/cuda/experts/groups.cuh"
#include "backends/cuda/experts/product.hpp"

namespace gemmet::detail::cuda::kernels::experts {

/// A group's rows are shared out among its tiles in these units.
inline constexpr int row_unit = 16;

template <class Index>
struct Tile {
  Index group;
  Index first_row;
  Index column_tile;
  /// 0 past the last tile.
  int rows;
  /// Whether no other tile reads its weights.
  bool is_alone;
};

/// Groups come in turn. A group's row tiles are taken in bands, each for all the columns, with the
/// rows changing fastest. So tiles that run together share both operands in the L2 cache.
template <class Index>
__device__ __forceinline__ Tile<Index> find_tile(GroupFinder<Index>& finder, Index index,
                                                 Index column_tiles) {
  constexpr int band = 8;
  const GroupSpan<Index> span = finder.find(index / column_tiles);
  if (!span) return {};
  const Index band_start = ((index / column_tiles) - span.first_tile) / band * band;
  const Index band_tiles = min(span.tiles - band_start, Index{band});
  const Index own = index - ((span.first_tile + band_start) * column_tiles);
  const RowTile<Index> rows = span.even_tile(band_start + (own % band_tiles), row_unit);
  return {span.group, rows.first_row, own / band_tiles, rows.rows, span.tiles == 1};
}

}  // namespace gemmet::detail::cuda::kernels::experts
