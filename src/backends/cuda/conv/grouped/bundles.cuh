#pragma once

// A bundle multiplies each of its groups' channels by zero weights in the others' filters. That is
// exact, unless a channel is a NaN or an infinity: then the other groups' sums are NaN. So a warp
// that finds a NaN among its sums computes them all again, a group at a time.

#include "backends/cuda/conv/grouped/mainloop.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

template <int RowTiles>
__device__ __forceinline__ bool warp_has_nan(const Accumulators<RowTiles>& accumulators) {
  float sum = 0;
  float other = 0;
#pragma unroll
  for (int i = 0; i < RowTiles * column_tiles; ++i) {
    const float(&four)[4] = accumulators[i / column_tiles][i % column_tiles];
    // A false alarm, from an infinity, costs only time.
    sum = fmaf(four[0], four[1], sum);
    other = fmaf(four[2], four[3], other);
  }
  return __any_sync(~0U, isnan(sum + other)) != 0;
}

/// The bits of this lane's word of vector `k` that belong to the bundle's group `own`.
template <class T>
__device__ __forceinline__ std::uint32_t mask_of(const Params& params, int k, int own) {
  const int vector = quotient(quotient(k, params.window_rows), params.window_columns);
  const int channel = (vector * per_vector<T>)+(unhoisted_thread_index() % 4 * per_vector<T> / 4) -
                      (own * params.conv.own_channels);
  const auto bits_if_own = [&](int next, std::uint32_t bits) {
    return is_within(channel + next, params.conv.own_channels) ? bits : 0;
  };
  return sizeof(T) == 4 ? bits_if_own(0, ~0U) : bits_if_own(0, 0xffff) | bits_if_own(1, 0xffff0000);
}

/// The accumulators hold their first values. Each group gets MMAs in which the others' channels
/// are zero, and keeps the results in its own columns.
template <class T, int RowTiles>
__device__ __forceinline__ void multiply_unbundled(const Params& params, const Slice& slice,
                                                   const Sources<RowTiles>& sources, unsigned patch,
                                                   Accumulators<RowTiles>& accumulators) {
#pragma unroll
  for (int tile = 0; tile < column_tiles; ++tile) {
    const ColumnTile columns = slice.column_tile(params, tile);
    if (columns.count <= 0) continue;
    const int first =
        columns.first_filter - ((slice.first_group + columns.group) * params.conv.filters);
    const auto group_of = [&](int column) {
      return quotient(first + column, params.conv.own_filters);
    };
    const unsigned start = patch + group_offset(params, slice, columns.group);
#pragma unroll 1
    for (int own = group_of(0); own <= group_of(columns.count - 1); ++own) {
      float sums[RowTiles][4];
#pragma unroll
      for (int i = 0; i < 4 * RowTiles; ++i) sums[i / 4][i % 4] = accumulators[i / 4][tile][i % 4];
      for_each_step<1, 1>(params, [&](auto vectors, int k, int window, int filter) {
        std::uint32_t b[vectors.value];
        ldmatrix(b, sources.filters[tile] + filter);
#pragma unroll
        for (int row = 0; row < RowTiles; ++row) {
          std::uint32_t a[2 * vectors.value];
          load_pixels<T>(a, start + window + sources.windows[row]);
#pragma unroll
          for (int i = 0; i < 2 * vectors.value; ++i) a[i] &= mask_of<T>(params, k + (i / 2), own);
          mma<T>(sums[row], a, b);
        }
      });
#pragma unroll
      for (int i = 0; i < 4 * RowTiles; ++i) {
        if (group_of((unhoisted_thread_index() % 4 * 2) + (i % 2)) != own) continue;
        accumulators[i / 4][tile][i % 4] = sums[i / 4][i % 4];
      }
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::grouped
