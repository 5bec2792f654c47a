#pragma once

#include "backends/cuda/conv/grouped/bundles.cuh"
#include "backends/cuda/conv/grouped/fma.cuh"
#include "backends/cuda/conv/grouped/stores.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// One warp's share of a block's work.
template <class T, int RowTiles, bool IsStrict>
class Warp {
 public:
  __device__ __forceinline__ Warp(const Params& params, const Slice& slab_start, int slice,
                                  int warp_row)
      : params_(params), slice_(params, slice), warp_row_(warp_row) {
    const Conv& conv = params.conv;
    const int lane = threadIdx.x % 32;
    const int channels =
        (slice_.first_group - slab_start.first_group) * params.group_vectors.size() * 16;
#pragma unroll
    for (int row = 0; row < RowTiles; ++row) {
      // Idle pixels read the first window, and are dropped.
      const Spot spot = spot_of<RowTiles>(params, warp_row, (16 * row) + (lane % 16));
      const int window = patch_offset(params.shared, spot.row * conv.rows.stride,
                                      spot.column * conv.columns.stride);
      sources_.windows[row] = channels + (spot.row < params.tiles.height ? window : 0);
    }
#pragma unroll
    for (int tile = 0; tile < column_tiles; ++tile) {
      // Idle columns take a filter that is loaded, and are dropped.
      const ColumnTile own = slice_.column_tile(params, tile);
      const int filter = lane % 8 < own.count ? own.first_filter + (lane % 8) : slice_.first_filter;
      sources_.filters[tile] = shared_address(dynamic_shared()) + params.shared.filters +
                               ((filter - slab_start.first_filter) * params.shared.filter_pitch);
    }
  }

  /// A plain epilogue's bias is the accumulators' first value. Each lane loads one column's.
  __device__ __forceinline__ void load_biases() const {
    const T* const bias = static_cast<const T*>(params_.epilogue.data.bias);
    const int lane = unhoisted_thread_index() % 32;
    const ColumnTile tile = slice_.column_tile(params_, lane / 8);
    const int filter = tile.first_filter + (lane % 8);
    const bool exists = bias != nullptr && params_.conv.has_plain_epilogue && lane % 8 < tile.count;
    biases()[lane] =
        exists ? static_cast<float>(bias[filter * params_.conv.channel_strides.bias]) : 0;
    __syncwarp();
  }

  __device__ __forceinline__ bool has_work() const {
    return slice_.groups > 0 && spot_of<RowTiles>(params_, warp_row_, 0).row < params_.tiles.height;
  }

  __device__ __forceinline__ void multiply(unsigned patch,
                                           Accumulators<RowTiles>& accumulators) const {
    start(accumulators);
    if constexpr (IsStrict) {
      with_slice_shape(params_, slice_, [&](auto groups, auto tiles) {
        multiply_strictly<groups.value, tiles.value>(params_, slice_, sources_, patch,
                                                     accumulators);
      });
    } else if (params_.slides) {
      multiply_slice<T, 3>(params_, slice_, sources_, patch, accumulators);
    } else {
      multiply_slice<T, 1>(params_, slice_, sources_, patch, accumulators);
    }
    if (!IsStrict && params_.conv.is_bundled() && warp_has_nan(accumulators)) {
      start(accumulators);
      multiply_unbundled<T>(params_, slice_, sources_, patch, accumulators);
    }
  }

  __device__ __forceinline__ void store(const Tile& tile,
                                        Accumulators<RowTiles>& accumulators) const {
    const Conv& conv = params_.conv;
    if (!conv.has_plain_epilogue) {
      return store_any<T>(params_, slice_, tile, warp_row_, accumulators);
    }
    if (params_.epilogue.activation == ActivationKind::relu) {
#pragma unroll
      for (int i = 0; i < RowTiles * column_tiles; ++i) {
        float(&four)[4] = accumulators[i / column_tiles][i % column_tiles];
        activate_each<ActivationKind::relu, false>(four, 4, 0.0F, four);
      }
    }
    int offsets[RowTiles / 2];
#pragma unroll
    for (int i = 0; i < RowTiles / 2; ++i) {
      const Pixel pixel = tile.out_pixel(
          params_,
          spot_of<RowTiles>(params_, warp_row_, (32 * i) + (unhoisted_thread_index() % 32)));
      offsets[i] = pixel.exists ? pixel.offset(conv, SelectOut{}) : no_pixel;
    }
    if (!conv.stores_along_filters) {
      store_along_pixels<T>(params_, slice_, offsets, accumulators);
    } else if constexpr (sizeof(T) == 4) {
      store_pairs(params_, slice_, offsets, accumulators);
    } else {
      store_along_filters<T>(params_, slice_, offsets, accumulators);
    }
  }

 private:
  __device__ __forceinline__ static float* biases() {
    return reinterpret_cast<float*>(warp_buffer() + exchange_bytes);
  }

  __device__ __forceinline__ static void start(Accumulators<RowTiles>& accumulators) {
    const float2* const pairs =
        reinterpret_cast<const float2*>(biases()) + (unhoisted_thread_index() % 4);
#pragma unroll
    for (int tile = 0; tile < column_tiles; ++tile) {
      const float2 pair = pairs[4 * tile];
#pragma unroll
      for (auto& row : accumulators) {
        row[tile][0] = row[tile][2] = pair.x;
        row[tile][1] = row[tile][3] = pair.y;
      }
    }
  }

  const Params& params_;
  Slice slice_;
  int warp_row_;
  Sources<RowTiles> sources_;
};

}  // namespace gemmet::detail::cuda::kernels::grouped
