#pragma once

// Where a mosaic's pixels lie, in global and in shared memory.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/conv/mosaic/params.hpp"

namespace gemmet::detail::cuda::kernels::mosaic {

/// The operand's offset of one of the mosaic's rows or columns, or `nowhere`.
__device__ __forceinline__ int offset_of(const Axis& axis, int at) {
  int own = axis.period.divmod(at) * axis.phases.size();
  own += axis.phases.divmod(at) - axis.before;
  if (own < 0 || at >= axis.images) return nowhere;
  if (axis.upsampling.divmod(own) != 0 || own >= axis.size) return nowhere;
  return (at * axis.image_stride) + (own * axis.stride);
}

/// The channels in an octet.
__device__ __forceinline__ int width_of(const Image& image) { return octet >> image.pairing; }

/// In bytes, from the start of the tile's row.
__device__ __forceinline__ int shared_offset(const Image& image, int column, int own_octet) {
  const int phase = image.column_phases.divmod(column);
  const int place = (phase * image.phase_pitch) + (column >> image.pairing);
  if (image.place_bytes > 0) {
    return (place * image.place_bytes) + (own_octet * octet * image.channel_bytes);
  }
  const int swizzle = (place >> image.swizzle_shift) & image.swizzle_mask;
  return (16 * ((place * image.octets.size()) + (own_octet ^ swizzle))) +
         (8 * (column & image.pairing));
}

/// The column of x's mosaic that a column of y's meets under a tap.
__device__ __forceinline__ int column_under(const Tiled& params, int column, int tap) {
  return (column * params.x.column_phases.size()) + (tap * params.column_dilation);
}

/// A block's part of y's mosaic.
struct Band {
  __device__ __forceinline__ Band(const Tiled& params, int block)
      : slice(params.slices.divmod(block)),
        index(block),
        column(params.column_tiles.divmod(block) * params.y.tile_columns.size()),
        row(block * params.band_rows),
        end(min(row + params.band_rows, params.rows)) {}

  /// The stages' worth of rows that it takes, for a warp that keeps so many.
  __device__ __forceinline__ int steps(int kept_rows) const {
    return (end - row + kept_rows - 1 + stage_rows - 1) / stage_rows;
  }

  /// Of an element of one of the slice's octets.
  __device__ __forceinline__ int channel_of(const Image& image, int own_octet,
                                            int element = 0) const {
    return (((slice * image.octets.size()) + own_octet) * width_of(image)) +
           (element & (width_of(image) - 1));
  }

  int slice;
  /// Among those of the slice.
  int index;
  int column;
  int row;
  int end;
};

struct Slot {
  __device__ __forceinline__ Slot(const Image& image, int index) {
    const int inner = (image.is_planar ? image.tile_columns : image.octets).divmod(index);
    column = image.is_planar ? inner : index;
    own_octet = image.is_planar ? index : inner;
  }

  int column;
  int own_octet;
};

struct Unit {
  __device__ __forceinline__ Unit(const Tiled& params, int index)
      : tap(params.filter_places.divmod(index) << params.x.pairing),
        phase(params.row_phases.divmod(index)),
        own_octet(index) {}

  /// The filter's column by which an element of its octet meets one of y's. It may lie outside.
  __device__ __forceinline__ int tap_between(const Tiled& params, int x_element,
                                             int y_element) const {
    return tap + ((x_element / 4) & params.x.pairing) - ((y_element / 4) & params.x.pairing);
  }

  int tap;
  int phase;
  /// In the bundle.
  int own_octet;
};

/// Where a unit lies in a stage of x, for one of the tile's places of y. One past the last reads
/// the last again.
__device__ __forceinline__ int unit_offset(const Tiled& params, int bundle, int index, int place) {
  const Unit unit(params, min(index, params.units - 1));
  return (unit.phase * params.x.row_bytes) +
         shared_offset(params.x, column_under(params, place << params.x.pairing, unit.tap),
                       (bundle * params.x.bundle_octets.size()) + unit.own_octet);
}

/// For the plain loops.
__device__ __forceinline__ float element_at(const void* data, int offset, DType dtype) {
  return real_of(load_bits(data, offset, dtype), dtype);
}

}  // namespace gemmet::detail::cuda::kernels::mosaic
