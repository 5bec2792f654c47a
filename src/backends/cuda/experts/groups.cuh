#pragma once

// Cuts groups of rows into tiles on the device, where alone their sizes are known. A tile has rows
// of one group. The rows past the last end are one more group, the padding, which is only zeroed.
// `Index` is int if Groups::fits_int, and else std::int64_t.

#include "backends/cuda/experts/groups.hpp"

namespace gemmet::detail::cuda::kernels::experts {

template <class Index>
struct RowTile {
  Index first_row;
  int rows;
};

/// One group's rows, and its place in the list of all groups' row tiles.
template <class Index>
struct GroupSpan {
  /// Groups::count for the padding.
  Index group;
  Index first_row;
  Index rows;
  Index first_tile;
  /// 0 past the end of the list, and `first_tile` is then the list's length.
  Index tiles;

  __device__ __forceinline__ explicit operator bool() const { return tiles > 0; }

  /// The group's tile `own`, from 0. All but the last have the full height.
  __device__ __forceinline__ RowTile<Index> tile(Index own, int height) const {
    const Index before = own * height;
    return {first_row + before, static_cast<int>(min(rows - before, Index{height}))};
  }

  /// The same with the rows shared out evenly, in units of `unit`, which divides the height.
  __device__ __forceinline__ RowTile<Index> even_tile(Index own, int unit) const {
    const Index units = (rows + unit - 1) / unit;
    const Index each = units / tiles;
    const Index longer = units - (each * tiles);
    const Index before = ((own * each) + min(own, longer)) * unit;
    return {first_row + before,
            static_cast<int>(min(rows - before, (each + (own < longer ? 1 : 0)) * unit))};
  }
};

/// Finds the group of a row tile by a warp's prefix sum over a window of 128 groups, which only
/// moves forward. All 32 lanes call each function with the same arguments, and get the same result.
///
/// An end below the one before it or above the rows is reported once the window reaches it, and is
/// clamped. So the tiles never overlap or pass the rows. A kernel has checked all the ends if one
/// of its warps has asked for a tile past the list's end, or for one of the padding.
template <class Index = int>
class GroupFinder {
 public:
  /// It reads `ends`, so it comes after the PDL wait. It refers to `groups` and `fault`.
  __device__ __forceinline__ GroupFinder(const Groups& groups, const IndexFault& fault, int height)
      : groups_(groups), fault_(fault), height_(height) {
    load_window();
  }

  /// The group that has this row tile, which is no earlier than the last one that was asked for.
  __device__ __forceinline__ GroupSpan<Index> find(Index tile) {
    while (tile >= window_end_tile_ && first_group_ + window < groups_.count) {
      first_group_ += window;
      load_window();
    }
    if (tile >= window_end_tile_) {
      const Index rows = static_cast<Index>(groups_.rows) - window_end_row_;
      const Index tiles = tiles_of(rows);
      const auto group = static_cast<Index>(groups_.count);
      if (tile - window_end_tile_ >= tiles) return {group, 0, 0, window_end_tile_ + tiles, 0};
      return {group, window_end_row_, rows, window_end_tile_, tiles};
    }

    // Each lane takes the last of its groups that starts at or before the tile.
    int own = 0;
    Index first_row = bounds_[0];
    Index end_row = bounds_[1];
    Index first_tile = first_tile_;
    Index next_tile = first_tile_;
#pragma unroll
    for (int i = 1; i < per_lane; ++i) {
      next_tile += tiles_of(bounds_[i] - bounds_[i - 1]);
      if (next_tile <= tile) {
        own = i;
        first_row = bounds_[i];
        end_row = bounds_[i + 1];
        first_tile = next_tile;
      }
    }
    const int owner = 31 - __clz(__ballot_sync(~0U, first_tile_ <= tile));
    const Index rows = __shfl_sync(~0U, end_row - first_row, owner);
    return {first_group_ + (owner * per_lane) + __shfl_sync(~0U, own, owner),
            __shfl_sync(~0U, first_row, owner), rows, __shfl_sync(~0U, first_tile, owner),
            tiles_of(rows)};
  }

  /// The length of the list, with the padding's tiles. It does not move the window.
  __device__ __forceinline__ Index count_tiles() const {
    return GroupFinder{*this}.find(static_cast<Index>(groups_.rows)).first_tile;
  }

 private:
  static constexpr int per_lane = 4;
  static constexpr int window = 32 * per_lane;

  __device__ __forceinline__ Index tiles_of(Index rows) const {
    return (rows + height_ - 1) / height_;
  }

  template <class Combine>
  __device__ __forceinline__ static Index inclusive_scan(Index value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const Index earlier = __shfl_up_sync(~0U, value, distance);
      if (threadIdx.x % 32 >= distance) value = combine(value, earlier);
    }
    return value;
  }

  /// Groups past the last repeat its end, and so are empty.
  __device__ __forceinline__ void load_window() {
    const int lane = threadIdx.x % 32;
    std::int64_t ends[per_lane] = {};
    if (groups_.count > 0) {
#pragma unroll
      for (int i = 0; i < per_lane; ++i) {
        ends[i] = groups_.ends[min(first_group_ + (lane * per_lane) + i,
                                   static_cast<Index>(groups_.count - 1))];
      }
    }
    bool is_bad = false;
#pragma unroll
    for (int i = 0; i < per_lane; ++i) {
      is_bad |= ends[i] < 0 || ends[i] > groups_.rows;
      bounds_[i + 1] = static_cast<Index>(max(min(ends[i], groups_.rows), std::int64_t{0}));
    }
    const auto take_first_bound = [&](Index last) {
      const Index earlier = __shfl_up_sync(~0U, last, 1);
      bounds_[0] = lane == 0 ? window_end_row_ : earlier;
    };
    take_first_bound(bounds_[per_lane]);
#pragma unroll
    for (int i = 0; i < per_lane; ++i) is_bad |= bounds_[i + 1] < bounds_[i];

    if (__any_sync(~0U, is_bad)) {
      if (lane == 0) fault_.report(BadIndex::ends);
      // A running maximum puts them in order.
      Index highest = window_end_row_;
#pragma unroll
      for (int i = 1; i <= per_lane; ++i) highest = max(highest, bounds_[i]);
      take_first_bound(inclusive_scan(highest, [](Index a, Index b) { return max(a, b); }));
#pragma unroll
      for (int i = 0; i < per_lane; ++i) bounds_[i + 1] = max(bounds_[i + 1], bounds_[i]);
    }

    Index tiles = 0;
#pragma unroll
    for (int i = 0; i < per_lane; ++i) tiles += tiles_of(bounds_[i + 1] - bounds_[i]);
    const Index end_tile =
        window_end_tile_ + inclusive_scan(tiles, [](Index a, Index b) { return a + b; });
    first_tile_ = end_tile - tiles;
    window_end_tile_ = __shfl_sync(~0U, end_tile, 31);
    window_end_row_ = __shfl_sync(~0U, bounds_[per_lane], 31);
  }

  const Groups& groups_;
  const IndexFault& fault_;
  int height_;
  Index first_group_ = 0;
  Index window_end_row_ = 0;
  Index window_end_tile_ = 0;
  /// This lane's groups: the first row of each and the last one's end, and the first one's tile.
  Index bounds_[per_lane + 1];
  Index first_tile_;
};

/// The rows before the last end, which is reported and clamped if it is out of range.
__device__ __forceinline__ std::int64_t routed_rows(const Groups& groups, const IndexFault& fault) {
  const std::int64_t end = groups.count == 0 ? 0 : groups.ends[groups.count - 1];
  if (end >= 0 && end <= groups.rows) return end;
  fault.report(BadIndex::ends);
  return end < 0 ? 0 : groups.rows;
}

/// The row of x that the product's `row` reads. A bad `take` is reported, and gives row 0, which
/// the caller must not read if x has no rows.
__device__ __forceinline__ std::int64_t taken_row(const Indices& take, std::int64_t row,
                                                  std::int64_t tokens, const IndexFault& fault) {
  if (!take) return row;
  const std::int64_t token = take[row];
  if (token >= 0 && token < tokens) return token;
  fault.report(BadIndex::take);
  return 0;
}

}  // namespace gemmet::detail::cuda::kernels::experts
