#pragma once

// Copies a block's tile of rows between global and shared memory.
//
// A tile is made of segments: one for each column if it is column-major, and else one in all. Each
// has the same place in a vector in both memories, so it is copied by vectors at any alignment. An
// operand that does not lie as the tile does is copied by elements.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/norm/rows.hpp"

namespace gemmet::detail::cuda::kernels {

/// The rows of the matrices' tile `number`.
template <class Offsets>
struct TileRows {
  __device__ __forceinline__ TileRows(const RowParams<Offsets>& params, int number) {
    const int matrix_rows = params.rows.dims[0].size.size();
    const int first = params.tiles_per_matrix.divmod(number) << params.tile_rows_log;
    count = min(1 << params.tile_rows_log, matrix_rows - first);
    corner = params.rows.offsets((number * matrix_rows) + first);
  }
  int count;
  Offsets corner;
};

/// The offset in a vector of an operand's element.
template <class T>
__device__ __forceinline__ int place_in_vector(const T* element) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(element) % 16 / sizeof(T));
}

/// An operand's part of a tile, which starts at element `start` of the dynamic shared memory.
struct TileCopy {
  /// The elements from a segment's start to its first vector.
  __device__ __forceinline__ int head(int segment, int per_vector) const {
    return -(start + (segment * layout.column_step)) & (per_vector - 1);
  }
  __device__ __forceinline__ int segments() const {
    return layout.is_column_major ? columns.size() : 1;
  }
  __device__ __forceinline__ int segment_size() const {
    return layout.is_column_major ? rows : rows * layout.row_step;
  }
  /// A column-major tile's segments are counted as if they were full.
  __device__ __forceinline__ int end() const {
    return layout.is_column_major ? columns.size() << rows_log : segment_size();
  }

  TileLayout layout;
  int start;
  int rows;
  int rows_log;
  Divisor columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// All the elements, or those before each segment's first vector and after its last. It is a call,
/// so that kernels share its code.
template <bool Loads, class Bits>
__device__ __noinline__ void copy_scalars(Bits* corner, const TileCopy tile, bool takes_all) {
  constexpr int count = per_vector<Bits>;
  __builtin_assume(__isGlobal(corner));
  const TileLayout& layout = tile.layout;
  const int size = tile.segment_size();
  const int end = takes_all ? tile.end() : 2 * count * tile.segments();
  // Whether there is an i-th element, and its offsets.
  const auto locate = [&](int i, int& place, std::int64_t& at) {
    int row = i & ((1 << tile.rows_log) - 1);
    int column = i >> tile.rows_log;
    bool exists = row < tile.rows;
    if (!takes_all) {
      column = i / (2 * count);
      const int head = min(tile.head(column, count), size);
      const bool is_tail = (i & count) != 0;
      const int within = (i % count) + (is_tail ? head + ((size - head) & -count) : 0);
      exists = within < (is_tail ? size : head);
      row = layout.is_column_major ? within : 0;
      column = layout.is_column_major ? column : within;
    } else if (!layout.is_column_major) {
      row = i;
      column = tile.columns.divmod(row);
      exists = true;
    }
    place = (row * layout.row_step) + (column * layout.column_step);
    at = (row * tile.row_stride) + (column * tile.column_stride);
    return exists && i < end;
  };
  Bits* const held = dynamic_shared<Bits>() + tile.start;
  constexpr int batch = Loads ? 4 : 1;
#pragma unroll 1
  for (int first = threadIdx.x; first < end; first += batch * block_threads) {
    Bits values[batch] = {};
    int places[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      std::int64_t at = 0;
      if (!locate(first + (i * block_threads), places[i], at)) {
        places[i] = -1;
      } else if constexpr (Loads) {
        values[i] = corner[at];
      } else {
        corner[at] = held[places[i]];
      }
    }
#pragma unroll
    for (int i = 0; Loads && i < batch; ++i) {
      if (places[i] >= 0) held[places[i]] = values[i];
    }
  }
}

/// A load is complete after cp_async_wait_all and a barrier.
template <bool Loads, class T, class Offsets>
__device__ __forceinline__ void copy_tile(const RowParams<Offsets>& params,
                                          const TileLayout& layout, int rows, int start,
                                          const T* corner, std::int64_t row_stride,
                                          std::int64_t column_stride) {
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
  constexpr int count = per_vector<T>;
  const TileCopy tile{
      layout,     start,        rows, params.tile_rows_log, params.columns.dims[0].size,
      row_stride, column_stride};
  auto* const global = reinterpret_cast<Bits*>(const_cast<T*>(corner));
  const int pitch = layout.is_column_major ? layout.column_step : 0;
  const bool lies_alike =
      start % count == place_in_vector(corner) &&
      (layout.is_column_major ? row_stride == 1 && (column_stride - pitch) % count == 0
                              : column_stride == 1 && row_stride == layout.row_step);
  const int size = tile.segment_size();
  const int segment_log = layout.is_column_major ? params.tile_rows_log : 30;
#pragma unroll 1
  for (int at = threadIdx.x * count; lies_alike && at < tile.end(); at += block_threads * count) {
    const int segment = at >> segment_log;
    const int within = (at & ((1 << segment_log) - 1)) + tile.head(segment, count);
    if (within + count > size) continue;
    Bits* const held = dynamic_shared<Bits>() + start + (segment * pitch) + within;
    Bits* const vector = global + (segment * column_stride) + within;
    if constexpr (Loads) {
      cp_async_16(held, vector);
    } else {
      __stwb(reinterpret_cast<uint4*>(vector), *reinterpret_cast<const uint4*>(held));
    }
  }
  if (!lies_alike || (start | pitch | size) % count != 0) {
    copy_scalars<Loads>(global, tile, !lies_alike);
  }
}

}  // namespace gemmet::detail::cuda::kernels
