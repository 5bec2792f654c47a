#pragma once

// Where a block's tile lies.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/conv/depthwise/params.hpp"

namespace gemmet::detail::cuda::kernels::depthwise {

template <class T>
using Quad = Chunk<T, quad>;

/// A quad's channel `i`, counted from the tile's first.
__device__ __forceinline__ int channel_of(const Params& params, int quad_index, int i) {
  return (quad_index * params.quad_step) + (i / 2 * params.pair_gap) + (i % 2);
}

/// A tile along one axis.
struct Extent {
  /// Takes this axis's digit off `block`.
  __device__ __forceinline__ Extent(const TiledAxis& axis, int& block) {
    int tile = axis.tiles.divmod(block);
    const int phase = axis.phases.divmod(tile);
    first_output = phase + (tile * axis.tile * axis.dilation);
    first_input = (first_output * axis.stride) - axis.before;
    outputs = min(axis.tile, steps_to_cover(axis, axis.outputs - first_output));
  }

  /// The steps of `dilation` that cover a distance, which may be negative.
  static __device__ __forceinline__ int steps_to_cover(const TiledAxis& axis, int distance) {
    int steps = max(distance, 0) + axis.dilation - 1;
    axis.phases.divmod(steps);
    return steps;
  }

  int first_output;
  /// Negative in the padding.
  int first_input;
  /// Those that lie inside out.
  int outputs;
};

struct Tile {
  __device__ __forceinline__ Tile(const Params& params, int block)
      : channel(params.slices.divmod(block) * params.quads.size() * quad),
        columns(params.columns, block),
        rows(params.rows, block),
        image(block) {}

  /// The offset in the selected addend of a place in the tile.
  template <class Select>
  __device__ __forceinline__ int offset_in(const Params& params, Select select, int own_channel,
                                           int row, int column) const {
    return (image * select(params.image_strides)) +
           ((channel + own_channel) * select(params.channel_strides)) +
           ((rows.first_output + (row * params.rows.dilation)) * select(params.rows.strides)) +
           ((columns.first_output + (column * params.columns.dilation)) *
            select(params.columns.strides));
  }

  int channel;
  Extent columns;
  Extent rows;
  int image;
};

/// A thread's item: its quad of the tile's channels, and the place where its run starts.
struct Item {
  int quad_index;
  int row;
  int column;
};

}  // namespace gemmet::detail::cuda::kernels::depthwise
