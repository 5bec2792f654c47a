#pragma once

// Where a slice lies among the filters, and a tile in the images.

#include "backends/cuda/conv/grouped/params.hpp"

namespace gemmet::detail::cuda::kernels::grouped {

__device__ __forceinline__ int quotient(int number, const Divisor& divisor) {
  divisor.divmod(number);
  return number;
}

__device__ __forceinline__ bool is_within(int index, int size) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(size);
}

/// Up to 8 neighbouring filters of one group: the columns of an MMA.
struct ColumnTile {
  /// Within the slice.
  int group;
  int first_filter;
  /// 0 or less if the tile is idle.
  int count;
};

struct Slice {
  __device__ __forceinline__ Slice(const Params& params, int number) {
    const int first_in_group = params.parts.divmod(number) * params.part_filters;
    first_group = number * params.slice_groups;
    groups = min(params.slice_groups, params.conv.groups - first_group);
    first_filter = (first_group * params.conv.filters) + first_in_group;
    filters = min(params.part_filters, params.conv.filters - first_in_group);
  }

  __device__ __forceinline__ ColumnTile column_tile(const Params& params, int tile) const {
    const int group = (tile * params.slice_groups) >> 2;
    const int first = 8 * (tile & (3 >> (params.slice_groups >> 1)));
    return {group, first_filter + (group * params.conv.filters) + first,
            group < groups ? min(filters - first, 8) : 0};
  }

  int first_group;
  /// 0 or less past the last group.
  int groups;
  int first_filter;
  /// In each of its groups.
  int filters;
};

struct Pixel {
  /// Its offset in the operand that `select` picks.
  template <class Select>
  __device__ __forceinline__ int offset(const Conv& conv, Select select) const {
    return (image * select(conv.image_strides)) + (row * select(conv.rows.strides)) +
           (column * select(conv.columns.strides));
  }

  int image;
  int row;
  int column;
  bool exists;
};

/// A position in a tile.
struct Spot {
  int row;
  int column;
};

/// The spot of pixel `number` of a warp, in which each row tile has 16. It may lie below the tile.
template <int RowTiles>
__device__ __forceinline__ Spot spot_of(const Params& params, int warp_row, int number) {
  int row = params.slides ? (16 * warp_row) + (number % 16) : (16 * RowTiles * warp_row) + number;
  const int column = params.tiles.width.divmod(row);
  return {params.slides ? (row * RowTiles) + (number / 16) : row, column};
}

struct Tile {
  __device__ __forceinline__ Tile(const Params& params, int number) {
    column = params.tiles.across.divmod(number) * params.tiles.width.size();
    row = number * params.tiles.height;
  }

  __device__ __forceinline__ Pixel out_pixel(const Params& params, Spot spot) const {
    const Conv& conv = params.conv;
    int image = row + spot.row;
    const int out_row = params.tiles.out_period.divmod(image);
    const int out_column = column + spot.column;
    return {image, out_row, out_column,
            spot.row < params.tiles.height && image < conv.images && out_row < conv.rows.outputs &&
                out_column < conv.columns.outputs};
  }

  /// The first column of the patch, in x.
  __device__ __forceinline__ int left(const Conv& conv) const {
    return (column * conv.columns.stride) - conv.columns.before;
  }

  /// A pixel that does not exist is padding.
  __device__ __forceinline__ Pixel x_pixel(const Params& params, Spot spot) const {
    const Conv& conv = params.conv;
    int image = (row * conv.rows.stride) + spot.row;
    const int x_row = params.tiles.x_period.divmod(image) - conv.rows.before;
    const int x_column = left(conv) + spot.column;
    return {image, x_row, x_column,
            image < conv.images && is_within(x_row, conv.rows.size) &&
                is_within(x_column, conv.columns.size)};
  }

  /// Its corner in the stacked output.
  int row;
  int column;
};

__device__ __forceinline__ int patch_offset(const SharedLayout& shared, int row, int column) {
  return (row * shared.row_pitch) + (column * shared.pixel_bytes) +
         (quotient(column, shared.column_stride) * shared.column_gap);
}

}  // namespace gemmet::detail::cuda::kernels::grouped
