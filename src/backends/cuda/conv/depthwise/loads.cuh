#pragma once

// Fills a block's shared memory. At batch 1 the time is that of the dependent loads, so each
// function has many in flight before it uses the first.

#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/conv/depthwise/tile.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

/// An element's bits in a register of their own: packing two would wait for both loads.
template <class T>
__device__ __forceinline__ unsigned load_bits(const T* element) {
  using Bits = std::conditional_t<sizeof(T) == 2, unsigned short, unsigned>;
  return *reinterpret_cast<const Bits*>(element);
}

template <class T>
__device__ __forceinline__ Quad<T> quad_of_bits(const unsigned* bits) {
  if constexpr (sizeof(T) == 2) {
    return as_chunk<T>(
        uint2{__byte_perm(bits[0], bits[1], 0x5410), __byte_perm(bits[2], bits[3], 0x5410)});
  } else {
    return as_chunk<T>(uint4{bits[0], bits[1], bits[2], bits[3]});
  }
}

/// One instruction an element, where a cast of the upper bf16 of a pair takes two.
template <class T>
__device__ __forceinline__ Quad<float> widened_quad(const Quad<T> narrow) {
  Quad<float> wide;
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    const auto pairs = as_chunk<unsigned>(narrow);
#pragma unroll
    for (int i = 0; i < quad; ++i) {
      const unsigned pair = pairs.values[i / 2];
      wide.values[i] = __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000U);
    }
  } else {
#pragma unroll
    for (int i = 0; i < quad; ++i) wide.values[i] = static_cast<float>(narrow.values[i]);
  }
  return wide;
}

/// A thread's share of the tile's filters and biases, from entry `first` on. The constructor only
/// issues the loads. Channels beyond the last repeat it.
template <class T, int Batch>
class FilterLoad {
 public:
  __device__ __forceinline__ FilterLoad(const Params& params, const Tile& tile, int first) {
#pragma unroll
    for (int& place : places_) place = -1;
#pragma unroll
    for (int turn = 0; turn < Batch; ++turn) {
      int quad_index = first + (turn * params.threads);
      const int entry = params.filter_entries.divmod(quad_index);
      if (quad_index >= size_of(params.quads)) break;
      int row = entry;
      const int column = params.filter_columns.divmod(row);
      const bool is_bias = row == params.rows.taps;
      const T* const source = static_cast<const T*>(is_bias ? params.epilogue.data.bias : params.w);
      const int stride = is_bias ? params.channel_strides.bias : params.channel_strides.w;
      const int tap =
          is_bias ? 0 : (row * params.rows.strides.w) + (column * params.columns.strides.w);
      places_[turn] = (quad_index * params.filter_pitch) + entry;
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        const int channel = min(tile.channel + (quad_index * quad) + i, params.channels - 1);
        bits_[turn][i] = load_bits(source + (tap + (channel * stride)));
      }
    }
  }

  __device__ __forceinline__ void store(Quad<float>* filters) const {
#pragma unroll
    for (int turn = 0; turn < Batch; ++turn) {
      if (places_[turn] < 0) break;
      filters[places_[turn]] = widened_quad(quad_of_bits<T>(bits_[turn]));
    }
  }

 private:
  int places_[Batch];
  unsigned bits_[Batch][quad];
};

/// Writes zeros, and reads nothing, unless `is_inside`.
template <int Bytes>
__device__ __forceinline__ void cp_async_or_zero(void* shared, const void* global, bool is_inside) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const int read = is_inside ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global),
                 "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(global),
                 "n"(Bytes), "r"(read)
                 : "memory");
  }
}

/// Starts to copy a channels-last patch, with zeros for the padding.
template <int Bytes, class T>
__device__ __forceinline__ void copy_patch(const Params& params, const Tile& tile, Quad<T>* patch) {
  constexpr int width = Bytes / sizeof(T);
  const PatchCopy& copy = params.copy;
  const TiledAxis& rows = params.rows;
  const TiledAxis& columns = params.columns;
  const int y_step = copy.rows * rows.dilation;
  const std::int64_t source_step = std::int64_t{y_step} * rows.strides.x;
#pragma unroll 1
  for (int lane = threadIdx.x; lane < size_of(copy.per_row) * copy.rows; lane += params.threads) {
    int row = lane;
    int column = copy.per_row.divmod(row);
    const int channel = copy.per_pixel.divmod(column) * width;
    const int x = tile.columns.first_input + (column * columns.dilation);
    const bool has_column = static_cast<unsigned>(x) < static_cast<unsigned>(columns.size) &&
                            tile.channel + channel < params.channels;
    const unsigned height = has_column ? rows.size : 0;
    int y = tile.rows.first_input + (row * rows.dilation);
    const T* source = static_cast<const T*>(params.x) +
                      ((tile.image * params.image_strides.x) + tile.channel + channel) +
                      (std::int64_t{x} * columns.strides.x) + (std::int64_t{y} * rows.strides.x);
    T* target = patch[(row * rows.pitch) + (column * columns.pitch)].values + channel;
#pragma unroll 1
    for (; row < rows.patch; row += copy.rows) {
      cp_async_or_zero<Bytes>(target, source, static_cast<unsigned>(y) < height);
      y += y_step;
      source += source_step;
      target += copy.rows * rows.pitch * quad;
    }
  }
}

/// The padding that `gather_patch` leaves out. A barrier must come between them.
__device__ __forceinline__ void clear_patch(const Params& params, void* patch) {
#pragma unroll 1
  for (int at = threadIdx.x; at < params.patch_vectors; at += params.threads) {
    static_cast<uint4*>(patch)[at] = {};
  }
}

/// Gathers the part of the patch that lies inside x, at any strides. A thread takes a vector's
/// worth of channels at one pixel, so from planes this is a transposition with coalesced loads.
/// `IsPlain` says that the tile's channels all exist, and that each has an input of its own.
template <bool IsPlanar, bool IsPlain, class T>
__device__ __forceinline__ void gather_patch(const Params& params, const Tile& tile,
                                             Quad<T>* patch) {
  constexpr int width = per_vector<T>;
  constexpr int batch = gather_batch / width;
  const TiledAxis& rows = params.rows;
  const TiledAxis& columns = params.columns;
  const int top = Extent::steps_to_cover(rows, -tile.rows.first_input);
  const int left = Extent::steps_to_cover(columns, -tile.columns.first_input);
  const int bottom =
      min(rows.patch, Extent::steps_to_cover(rows, rows.size - tile.rows.first_input));
  const int right =
      min(columns.patch, Extent::steps_to_cover(columns, columns.size - tile.columns.first_input));
  if (top >= bottom || left >= right) return;
  const T* const corner =
      static_cast<const T*>(params.x) +
      ((tile.image * params.image_strides.x) +
       ((tile.rows.first_input + (top * rows.dilation)) * rows.strides.x) +
       ((tile.columns.first_input + (left * columns.dilation)) * columns.strides.x));
  const int quad_pitch = IsPlanar ? params.quad_pitch : 1;
  const int column_pitch = IsPlanar ? 1 : columns.pitch;
  patch += (top * rows.pitch) + (left * column_pitch);
  const int count = size_of(params.vectors) * size_of(rows.inside) * size_of(columns.inside);

#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += batch * params.threads) {
    unsigned bits[batch][width];
    int places[batch];
#pragma unroll
    for (int& place : places) place = -1;
#pragma unroll
    for (int turn = 0; turn < batch; ++turn) {
      int rest = first + (turn * params.threads);
      if (rest >= count) break;
      int vector = IsPlanar ? 0 : params.vectors.divmod(rest);
      const int column = columns.inside.divmod(rest);
      const int row = IsPlanar ? rows.inside.divmod(rest) : rest;
      if (IsPlanar) vector = rest;
      if (row >= bottom - top || column >= right - left) continue;
      places[turn] =
          (vector * (width / quad) * quad_pitch) + (row * rows.pitch) + (column * column_pitch);
      const int pixel =
          (row * rows.dilation * rows.strides.x) + (column * columns.dilation * columns.strides.x);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        int channel = tile.channel + (vector * width) + i;
        if constexpr (!IsPlain) {
          channel = min(channel, params.channels - 1);
          params.multiplier.divmod(channel);
        }
        bits[turn][i] = load_bits(corner + (pixel + (channel * params.channel_strides.x)));
      }
    }
#pragma unroll
    for (int turn = 0; turn < batch; ++turn) {
      if (places[turn] < 0) continue;
#pragma unroll
      for (int i = 0; i < width / quad; ++i) {
        patch[places[turn] + (i * quad_pitch)] = quad_of_bits<T>(bits[turn] + (i * quad));
      }
    }
  }
}

/// Loads the filters and the patch. A barrier must follow.
template <bool IsPlanar, class T>
__device__ __forceinline__ void load_tile(const Params& params, const Tile& tile,
                                          Quad<float>* filters, Quad<T>* patch) {
  const int copy_bytes = IsPlanar ? 0 : params.copy.bytes;
  if (copy_bytes == 16) copy_patch<16>(params, tile, patch);
  if (copy_bytes == 8) copy_patch<8>(params, tile, patch);
  if (copy_bytes == 4) copy_patch<4>(params, tile, patch);
  constexpr int early_batch = IsPlanar ? filter_batch / 2 : filter_batch;
  const FilterLoad<T, early_batch> early(params, tile, threadIdx.x);
  if (copy_bytes == 0) {
    if (IsPlanar && params.multiplier.value == 1 &&
        tile.channel + (size_of(params.quads) * quad) <= params.channels) {
      gather_patch<IsPlanar, true>(params, tile, patch);
    } else {
      gather_patch<IsPlanar, false>(params, tile, patch);
    }
  }
  early.store(filters);
  const int count = size_of(params.quads) * size_of(params.filter_entries);
#pragma unroll 1
  for (int first = threadIdx.x + (early_batch * params.threads); first < count;
       first += filter_batch * params.threads) {
    FilterLoad<T, filter_batch>(params, tile, first).store(filters);
  }
  if (copy_bytes != 0) cp_async_wait_all();
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
