#pragma once

// An item's epilogue, and the ways that results reach out.

#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/conv/depthwise/tile.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

/// Calls `visit(address, index)` for each `Width` channels of each of the item's outputs that
/// exist, with their address in the selected addend and their index among the accumulators.
template <class T, int Run, int Width, class Select, class Visit>
__device__ __forceinline__ void for_each_piece(const Params& params, const Tile& tile,
                                               const Item& item, Select select, Visit visit) {
  const int channel = channel_of(params, item.quad_index, 0);
  T* const first = static_cast<T*>(select(params.epilogue.data)) +
                   tile.offset_in(params, select, channel, item.row, item.column);
  const int step = params.columns.dilation * select(params.columns.strides);
#pragma unroll
  for (int i = 0; i < quad; i += Width) {
    const int across = channel_of(params, 0, i);
    if (i > 0 && tile.channel + channel + across >= params.channels) break;
#pragma unroll
    for (int at = 0; at < Run; ++at) {
      if (at > 0 && item.column + at >= tile.columns.outputs) continue;
      T* const address = first + ((at * step) + (across * select(params.channel_strides)));
      visit(reinterpret_cast<Chunk<T, Width>*>(address), (at * quad) + i);
    }
  }
}

template <class T, bool IsPlanar, int Count>
__device__ __forceinline__ void finish(const Params& params, const Tile& tile, const Item& item,
                                       const Quad<float>* filter, float (&accumulators)[Count]) {
  apply_epilogue<sizeof(T) == 2>(params.epilogue, accumulators, [&](auto select) {
    if constexpr (std::is_same_v<decltype(select), SelectBias>) {
      const Quad<float> bias = filter[params.filter_entries.size() - 1];
      Chunk<float, Count> addends;
#pragma unroll
      for (int i = 0; i < Count; ++i) addends.values[i] = bias.values[i % quad];
      return addends;
    } else {
      Chunk<T, Count> addends{};
      const auto load = [&](const auto* address, int index) {
        const auto piece = *address;
        memcpy(&addends.values[index], &piece, sizeof piece);
      };
      if (!IsPlanar && params.has_quad_addends) {
        for_each_piece<T, Count / quad, quad>(params, tile, item, select, load);
      } else {
        for_each_piece<T, Count / quad, 1>(params, tile, item, select, load);
      }
      return addends;
    }
  });
}

/// Straight from the registers, for channels-last images.
template <int Width, class T, int Count>
__device__ __forceinline__ void store_item(const Params& params, const Tile& tile, const Item& item,
                                           const Chunk<T, Count>& results) {
  const auto store = [&](Chunk<T, Width>* address, int index) {
    Chunk<T, Width> piece;
#pragma unroll
    for (int i = 0; i < Width; ++i) piece.values[i] = results.values[index + i];
    *address = piece;
  };
  for_each_piece<T, Count / quad, Width>(params, tile, item, SelectOut{}, store);
}

template <class T, int Count>
__device__ __forceinline__ void stage_item(const Params& params, const Tile& tile, const Item& item,
                                           const Chunk<T, Count>& results, T* staged) {
  const Staging& staging = params.staging;
  staged +=
      (item.quad_index * quad * staging.plane_pitch) + (item.row * staging.row_pitch) + item.column;
#pragma unroll
  for (int at = 0; at < Count / quad; ++at) {
    if (at > 0 && item.column + at >= tile.columns.outputs) continue;
#pragma unroll
    for (int i = 0; i < quad; ++i) {
      staged[(i * staging.plane_pitch) + at] = results.values[(at * quad) + i];
    }
  }
}

template <class T, int Count>
__device__ __forceinline__ void stage_pixels(const Params& params, const Item& item,
                                             const Chunk<T, Count>& results, T* staged) {
  const int first = ((item.row * params.columns.tile) + item.column) * params.quads.size();
#pragma unroll
  for (int at = 0; at < Count / quad; ++at) {
    Quad<T> pixel;
#pragma unroll
    for (int i = 0; i < quad; ++i) pixel.values[i] = results.values[(at * quad) + i];
    reinterpret_cast<Quad<T>*>(staged)[first + (at * params.quads.size()) + item.quad_index] =
        pixel;
  }
}

/// Copies a staged channels-last tile to out, with neighbouring threads on neighbouring channels.
/// From the registers, each sector would be written in four parts.
template <class T>
__device__ __forceinline__ void store_pixels(const Params& params, const Tile& tile,
                                             const T* staged) {
  const Staging& staging = params.staging;
  T* const corner =
      static_cast<T*>(params.epilogue.data.out) + tile.offset_in(params, SelectOut{}, 0, 0, 0);
  const int count = tile.rows.outputs * staging.row_pitch;
#pragma unroll 4
  for (int at = threadIdx.x; at < count; at += params.threads) {
    int row = at;
    const int channel = staging.stores_per_segment.divmod(row);
    const int column = staging.segments.divmod(row);
    if (column >= tile.columns.outputs || tile.channel + channel >= params.channels) continue;
    *advanced(corner, (row * params.rows.dilation * params.rows.strides.out) +
                          (column * params.columns.dilation * params.columns.strides.out) +
                          (channel * params.channel_strides.out)) = staged[at];
  }
}

/// Copies the staged tile to out. A thread takes `Width` neighbours in each plane of a quad.
template <int Width, class T>
__device__ __forceinline__ void store_staged(const Params& params, const Tile& tile,
                                             const T* staged) {
  using Piece = Chunk<T, Width>;
  const Staging& staging = params.staging;
  const int length = tile.columns.outputs * (staging.joins_rows ? tile.rows.outputs : 1);
  const int count =
      params.quads.size() * staging.segments.size() * staging.stores_per_segment.size();
  T* const corner =
      static_cast<T*>(params.epilogue.data.out) + tile.offset_in(params, SelectOut{}, 0, 0, 0);
#pragma unroll 1
  for (int unit = threadIdx.x; unit < count; unit += params.threads) {
    int quad_index = unit;
    const int column = staging.stores_per_segment.divmod(quad_index) * Width;
    const int row = staging.segments.divmod(quad_index);
    if (column >= length || row >= tile.rows.outputs) continue;
    const int channel = quad_index * quad;
    const T* const source =
        staged + ((channel * staging.plane_pitch) + (row * staging.row_pitch) + column);
    T* const target = advanced(corner, (row * params.rows.dilation * params.rows.strides.out) +
                                           (column * params.columns.strides.out) +
                                           (channel * params.channel_strides.out));
    Piece pieces[quad];
#pragma unroll
    for (int i = 0; i < quad; ++i) {
      pieces[i] = *reinterpret_cast<const Piece*>(source + (i * staging.plane_pitch));
    }
#pragma unroll
    for (int i = 0; i < quad; ++i) {
      if (tile.channel + channel + i >= params.channels) continue;
      *reinterpret_cast<Piece*>(advanced(target, params.channel_strides.out, i)) = pieces[i];
    }
  }
}

/// The same for whole planes that follow one another, whatever their size.
template <class T>
__device__ __forceinline__ void store_planes(const Params& params, const Tile& tile,
                                             const T* staged) {
  const int channels = min(params.quads.size() * quad, params.channels - tile.channel);
  auto* const target = reinterpret_cast<uint4*>(static_cast<T*>(params.epilogue.data.out) +
                                                tile.offset_in(params, SelectOut{}, 0, 0, 0));
#pragma unroll 1
  for (int at = threadIdx.x; at * per_vector<T> < channels * params.staging.plane_pitch;
       at += params.threads) {
    target[at] = reinterpret_cast<const uint4*>(staged)[at];
  }
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
