#pragma once

// A block's share of a product.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/experts/groups.cuh"
#include "backends/cuda/packed/params.hpp"

namespace gemmet::detail::cuda::kernels::packed {

struct Tile {
  /// A whole warp calls it. With groups it waits for the previous kernel, which may write the ends.
  __device__ __forceinline__ explicit Tile(const Product& product) {
    const Grid& grid = product.grid;
    int index = blockIdx.x;
    split = grid.splits.divmod(index);
    int row_tile = grid.band.divmod(index);
    const int column_tile = grid.column_tiles.divmod(index);
    row_tile += index * grid.band.size();
    first_tile = (column_tile * grid.tiles_each) + min(column_tile, grid.longer);
    end_tile = first_tile + grid.tiles_each + (column_tile < grid.longer ? 1 : 0);
    first_step = split * grid.block_steps;
    steps = min(grid.block_steps, grid.steps - first_step);
    if (!product.groups.ends) {
      first_row = row_tile * grid.tile_rows;
      rows = min(grid.tile_rows, static_cast<int>(product.groups.rows) - first_row);
      return;
    }
    pdl_wait();
    experts::GroupFinder<> finder{product.groups, product.fault, grid.tile_rows};
    const auto span = finder.find(row_tile);
    if (!span) return;
    const auto own = span.tile(row_tile - span.first_tile, grid.tile_rows);
    first_row = own.first_row;
    rows = own.rows;
    matrix = span.group;
    if (matrix == product.groups.count) steps = 0;
  }

  /// The last tile stands in for those past it, whose sums are dropped.
  __device__ __forceinline__ int tile_of(const Product& product, int side, int own) const {
    const int before = product.out.is_gated ? 0 : side * product.grid.side_tiles;
    return min(first_tile + before + own, end_tile - 1);
  }
  __device__ __forceinline__ const unsigned char* matrix_of(const Weights& weights,
                                                            int side) const {
    return (side == 0 ? weights.first : weights.second) + (matrix * weights.matrix_bytes);
  }

  int split;
  /// Of 16 outputs.
  int first_tile;
  int end_tile;
  int first_step;
  /// 0 for the rows past the last end.
  int steps;
  int first_row = 0;
  /// 0 or less for a block that has nothing to do.
  int rows = 0;
  int matrix = 0;
};

/// Where a row of the product starts in x.
__device__ __forceinline__ const std::uint16_t* row_of(const Input& x, std::int64_t row,
                                                       const IndexFault& fault) {
  return x.data + (experts::taken_row(x.take, row, x.tokens, fault) * x.row_stride);
}

/// Eight places of a row, element by element, with zeros for padding.
__device__ __forceinline__ uint4 gathered_vector(const Input& x, const std::uint16_t* row,
                                                 int matrix, int depth, int first) {
  int columns[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int place = first + i;
    columns[i] = place < depth ? place : -1;
    if (x.order != nullptr && place < depth)
      columns[i] = x.order[(std::int64_t{matrix} * depth) + place];
  }
  std::uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const std::uint32_t element = columns[i] < 0 ? 0 : row[columns[i] * x.column_stride];
    words[i / 2] |= element << (i % 2 * 16);
  }
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace gemmet::detail::cuda::kernels::packed
