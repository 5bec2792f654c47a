#pragma once

// Fills a block's shared memory. At batch 1 the time is that of the dependent loads, so each
// function has many in flight before it uses the first. The first addresses are ready before the
// wait for the previous kernel.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/conv/depthwise/tile.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

/// An element's bits in a register of their own: packing two would wait for both loads.
template <int Bytes>
__device__ __forceinline__ unsigned load_bits(const void* element) {
  return *static_cast<const std::conditional_t<Bytes == 2, unsigned short, unsigned>*>(element);
}

/// Of the words' low halves, or their high ones, if T has 16 bits.
template <class T>
__device__ __forceinline__ Quad<T> quad_of_bits(const unsigned* bits,
                                                [[maybe_unused]] int half = 0) {
  if constexpr (sizeof(T) == 2) {
    const unsigned bytes = half == 0 ? 0x5410 : 0x7632;
    return as_chunk<T>(
        uint2{__byte_perm(bits[0], bits[1], bytes), __byte_perm(bits[2], bits[3], bytes)});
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
/// locates them. Channels beyond the last repeat it.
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
      if (quad_index >= params.quads.size()) break;
      int row = entry;
      const int column = params.filter_columns.divmod(row);
      const bool is_bias = row == params.rows.taps;
      const int stride = is_bias ? params.channel_strides.bias : params.channel_strides.w;
      const int tap =
          is_bias ? 0 : (row * params.rows.strides.w) + (column * params.columns.strides.w);
      places_[turn] = (quad_index * params.filter_pitch) + entry;
      is_bias_[turn] = is_bias;
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        const int channel =
            min(tile.channel + channel_of(params, quad_index, i), params.channels - 1);
        words_[turn][i] = tap + (channel * stride);
      }
    }
  }

  __device__ __forceinline__ void issue(const Params& params) {
#pragma unroll
    for (int turn = 0; turn < Batch; ++turn) {
      if (places_[turn] < 0) break;
      const T* const source =
          static_cast<const T*>(is_bias_[turn] ? params.epilogue.data.bias : params.w);
#pragma unroll
      for (unsigned& word : words_[turn]) word = load_bits<sizeof(T)>(advanced(source, word));
    }
  }

  __device__ __forceinline__ void store(Quad<float>* filters) const {
#pragma unroll
    for (int turn = 0; turn < Batch; ++turn) {
      if (places_[turn] < 0) break;
      filters[places_[turn]] = widened_quad(quad_of_bits<T>(words_[turn]));
    }
  }

 private:
  int places_[Batch];
  bool is_bias_[Batch];
  /// Offsets, and then the bits that were there.
  unsigned words_[Batch][quad];
};

/// Starts to copy a channels-last patch, with zeros for the padding. Every thread calls `start`
/// once, before its first load.
template <int Bytes, class T, class Start>
__device__ __forceinline__ void copy_patch(const Params& params, const Tile& tile, Quad<T>* patch,
                                           Start start) {
  constexpr int width = Bytes / sizeof(T);
  const PatchCopy& copy = params.copy;
  const TiledAxis& rows = params.rows;
  const TiledAxis& columns = params.columns;
  const int y_step = copy.rows * rows.dilation;
  const std::int64_t source_step = std::int64_t{y_step} * rows.strides.x;
  int lane = threadIdx.x;
#pragma unroll 1
  do {
    int row = lane;
    int column = copy.per_row.divmod(row);
    const unsigned place = copy.per_pixel.divmod(column) * width;
    const int channel = channel_of(params, place / quad, place % quad);
    const int x = tile.columns.first_input + (column * columns.dilation);
    const bool has_column = static_cast<unsigned>(x) < static_cast<unsigned>(columns.size) &&
                            tile.channel + channel < params.channels;
    const unsigned height = has_column ? rows.size : 0;
    int y = tile.rows.first_input + (row * rows.dilation);
    const T* source = static_cast<const T*>(params.x) +
                      ((tile.image * params.image_strides.x) + tile.channel + channel) +
                      (std::int64_t{x} * columns.strides.x) + (std::int64_t{y} * rows.strides.x);
    unsigned target =
        shared_address(patch[(row * rows.pitch) + (column * columns.pitch)].values + place);
    if (lane < params.threads) start();
    if (row >= copy.rows) return;
#pragma unroll 1
    for (; row < rows.patch; row += copy.rows) {
      cp_async_or_zero<Bytes>(target, source, static_cast<unsigned>(y) < height);
      y += y_step;
      source += source_step;
      target += copy.rows * rows.pitch * sizeof(Quad<T>);
    }
    lane += params.threads;
  } while (lane < copy.per_row.size() * copy.rows);
}

/// The padding that `gather_patch` leaves out. A barrier must come between them.
__device__ __forceinline__ void clear_patch(const Params& params, void* patch) {
#pragma unroll 1
  for (int at = threadIdx.x; at < params.patch_vectors; at += params.threads) {
    static_cast<uint4*>(patch)[at] = {};
  }
}

/// The part of a patch that lies inside x, along one axis.
struct Inside {
  __device__ __forceinline__ Inside(const TiledAxis& axis, const Extent& extent)
      : begin(Extent::steps_to_cover(axis, -extent.first_input)),
        end(min(axis.patch, Extent::steps_to_cover(axis, axis.size - extent.first_input))) {}
  int begin;
  int end;
};

/// Gathers that part, at any strides. A thread takes a vector's worth of channels at `Pixels`
/// neighbours, so from planes this is a transposition with coalesced loads. `IsPlain` says that the
/// tile's channels all exist, and that each has an input of its own. `start` is as above.
template <bool IsPlanar, bool IsPlain, int Pixels, class T, class Start>
__device__ __forceinline__ void gather_patch(const Params& params, const Tile& tile, Quad<T>* patch,
                                             Start start) {
  constexpr int width = per_vector<T>;
  constexpr int batch = gather_batch / width;
  const PatchGather& gather = params.gather;
  const TiledAxis& rows = params.rows;
  const TiledAxis& columns = params.columns;
  const Inside down(rows, tile.rows);
  const Inside across(columns, tile.columns);
  // An aligned pair may start one column before the patch.
  const int left = across.begin - ((tile.columns.first_input + across.begin) & (Pixels - 1));
  const int quad_pitch = IsPlanar ? params.quad_pitch : 1;
  const int column_pitch = IsPlanar ? 1 : columns.pitch;
  const T* const image = static_cast<const T*>(params.x) + (tile.image * params.image_strides.x);

  int first = threadIdx.x;
#pragma unroll 1
  do {
    // Bit `Pixels * turn + i` says that the turn's pixel i goes into the patch.
    unsigned wanted = 0;
    int places[batch];
    int offsets[batch];
    [[maybe_unused]] int channels[batch];
#pragma unroll
    for (int turn = 0; turn < batch; ++turn) {
      int rest = first + (turn * params.threads);
      if (rest >= gather.count) break;
      int vector = IsPlanar ? 0 : params.vectors.divmod(rest);
      const int column = left + (gather.loads_per_row.divmod(rest) * Pixels);
      const int row = down.begin + (IsPlanar ? gather.rows.divmod(rest) : rest);
      if (IsPlanar) vector = rest;
#pragma unroll
      for (int i = 0; i < Pixels; ++i) {
        if (row < down.end && column + i < across.end && (i + 1 == Pixels || column >= 0)) {
          wanted |= 1U << ((Pixels * turn) + i);
        }
      }
      places[turn] =
          (vector * (width / quad) * quad_pitch) + (row * rows.pitch) + (column * column_pitch);
      channels[turn] = tile.channel + (vector * width);
      offsets[turn] = ((tile.rows.first_input + (row * rows.dilation)) * rows.strides.x) +
                      ((tile.columns.first_input + (column * (IsPlanar ? 1 : columns.dilation))) *
                       columns.strides.x) +
                      (IsPlain ? channels[turn] * params.channel_strides.x : 0);
    }
    if (first < params.threads) start();

    unsigned bits[batch][width];
#pragma unroll
    for (int turn = 0; turn < batch; ++turn) {
      if ((wanted & (((1U << Pixels) - 1) << (Pixels * turn))) == 0) continue;
      const T* const pixel = advanced(image, offsets[turn]);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if constexpr (IsPlain) {
          bits[turn][i] =
              load_bits<Pixels * sizeof(T)>(advanced(pixel, params.channel_strides.x, i));
        } else {
          int channel = min(channels[turn] + i, params.channels - 1);
          params.multiplier.divmod(channel);
          bits[turn][i] =
              load_bits<Pixels * sizeof(T)>(advanced(pixel, channel * params.channel_strides.x));
        }
      }
    }
#pragma unroll
    for (int at = 0; at < batch * Pixels; ++at) {
      if ((wanted & (1U << at)) == 0) continue;
#pragma unroll
      for (int i = 0; i < width / quad; ++i) {
        patch[places[at / Pixels] + (at % Pixels) + (i * quad_pitch)] =
            quad_of_bits<T>(bits[at / Pixels] + (i * quad), at % Pixels);
      }
    }
    first += batch * params.threads;
  } while (first < gather.count);
}

/// Has L2 fetch one block's share of x.
__device__ __forceinline__ void prefetch_share([[maybe_unused]] const Params& params,
                                               [[maybe_unused]] unsigned block) {
#if __CUDA_ARCH__ >= 900
  const Prefetch& prefetch = params.prefetch;
  if (threadIdx.x != 0 || block >= gridDim.x) return;
  const int first = block * prefetch.share;
  const int vectors = min(prefetch.share, prefetch.total - first);
  if (vectors <= 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                   static_cast<const uint4*>(params.x) + first),
               "r"(vectors * 16));
#endif
}

/// Loads the filters and the patch, once the previous kernel has ended. A barrier must follow.
template <bool IsPlanar, class T>
__device__ __forceinline__ void load_tile(const Params& params, const Tile& tile,
                                          Quad<float>* filters, Quad<T>* patch) {
  FilterLoad<T, early_filter_batch> early(params, tile, threadIdx.x);
  const auto start = [&] {
    pdl_wait_and_trigger();
    early.issue(params);
  };
  if constexpr (IsPlanar) {
    const bool is_plain = params.multiplier.value == 1 &&
                          tile.channel + (params.quads.size() * quad) <= params.channels;
    const auto gather = [&](auto pixels) {
      if (is_plain)
        return gather_patch<true, true, decltype(pixels)::value>(params, tile, patch, start);
      gather_patch<true, false, decltype(pixels)::value>(params, tile, patch, start);
    };
    if (sizeof(T) == 2 && params.gather.pixels == 2) {
      gather(std::integral_constant<int, 4 / sizeof(T)>{});
    } else {
      gather(std::integral_constant<int, 1>{});
    }
  } else if (params.copy.bytes == 16) {
    copy_patch<16>(params, tile, patch, start);
  } else if (params.copy.bytes == 8) {
    copy_patch<8>(params, tile, patch, start);
  } else if (params.copy.bytes == 4) {
    copy_patch<4>(params, tile, patch, start);
  } else {
    gather_patch<false, false, 1>(params, tile, patch, start);
  }
  early.store(filters);
  const int count = params.quads.size() * params.filter_entries.size();
#pragma unroll 1
  for (int first = threadIdx.x + (early_filter_batch * params.threads); first < count;
       first += filter_batch * params.threads) {
    FilterLoad<T, filter_batch> late(params, tile, first);
    late.issue(params);
    late.store(filters);
  }
  if (!IsPlanar) cp_async_wait_all();
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
