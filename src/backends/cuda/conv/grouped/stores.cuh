#pragma once

// A warp's epilogue. An MMA leaves a pixel's 8 filters spread over a quad of lanes. Each round
// takes four blocks of 8 pixels by 8 filters and transposes them within the quads, so that a lane
// has all
// 8. The four lie along out's contiguous dimension, which coalesces the stores.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/conv/grouped/mainloop.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

__device__ __forceinline__ char* warp_buffer() {
  return dynamic_shared() + (unhoisted_thread_index() / 32 * warp_buffer_bytes);
}

/// Transposes 4x4 words within each quad, through the warp's buffer: word i of its lane j becomes
/// word j of its lane i. Neighbouring rounds use different halves of the buffer.
class QuadExchange {
 public:
  __device__ __forceinline__ QuadExchange() {
    const int lane = unhoisted_thread_index() % 32;
    auto* const buffer = reinterpret_cast<uint4*>(warp_buffer());
    // The rotation keeps the stores free of bank conflicts.
    const auto row = [&](int member, int quad) {
      return buffer + (8 * member) + ((quad + (2 * member)) % 8);
    };
    own_ = row(lane % 4, lane / 4);
    read_ = shared_address(row(lane / 8, lane % 8));
  }

  __device__ __forceinline__ void transpose(int round, std::uint32_t (&words)[4]) const {
    own_[round % 2 * 32] = {words[0], words[1], words[2], words[3]};
    __syncwarp();
    ldmatrix(words, read_ + (round % 2 * 32 * 16));
  }

 private:
  uint4* own_;
  unsigned read_;
};

/// Block `member` of a round, as the warp's run of 8 pixels and its column tile.
struct Block {
  __device__ __forceinline__ Block(bool along_filters, int round, int member)
      : run(along_filters ? round : (round / column_tiles * 4) + member),
        tile(along_filters ? member : round % column_tiles) {}
  int run;
  int tile;
};

/// A lane's two accumulators of a block.
template <int RowTiles>
__device__ __forceinline__ float2 pair_of(const Accumulators<RowTiles>& accumulators, Block block) {
  const float* const pair = accumulators[block.run / 2][block.tile] + (block.run % 2 * 2);
  return {pair[0], pair[1]};
}

/// The same transpose for pairs of floats, as `put` and then `get`.
class FloatExchange {
 public:
  __device__ __forceinline__ FloatExchange() {
    const int lane = unhoisted_thread_index() % 32;
    char* const buffer = warp_buffer();
    own_ = buffer + (8 * lane);
    read_ = reinterpret_cast<const float4*>(buffer + offset_of(lane % 4) + (lane / 4 * 32));
  }

  template <bool AlongFilters, int RowTiles>
  __device__ __forceinline__ void put(const Accumulators<RowTiles>& accumulators, int round) const {
#pragma unroll
    for (int member = 0; member < 4; ++member) {
      *reinterpret_cast<float2*>(own_ + offset_of(member)) =
          pair_of(accumulators, Block{AlongFilters, round, member});
    }
  }

  /// This lane's floats from `first` on. The warp syncs before it, and again before the next `put`.
  template <int Count>
  __device__ __forceinline__ void get(int first, float (&values)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      const float4 four = read_[(first + i) / 4];
      memcpy(values + i, &four, sizeof four);
    }
  }

 private:
  /// The gaps between the blocks keep the loads free of bank conflicts.
  __device__ __forceinline__ static int offset_of(int member) {
    return (256 * member) + (member % 2 * 16) + (member / 2 * 64);
  }

  char* own_;
  const float4* read_;
};

template <class T>
using Exchange = std::conditional_t<sizeof(T) == 4, FloatExchange, QuadExchange>;

/// Two 16-bit results in a word.
template <class T>
__device__ __forceinline__ std::uint32_t rounded(float2 pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return as_chunk<std::uint32_t>(__float22half2_rn(pair)).values[0];
  } else {
    return as_chunk<std::uint32_t>(__float22bfloat162_rn(pair)).values[0];
  }
}

/// One round with nothing left to add, as the words of a lane's 8 results. 16-bit ones are rounded
/// first, which halves the traffic.
template <class T, bool AlongFilters, int RowTiles>
__device__ __forceinline__ void transpose(const Exchange<T>& exchange,
                                          const Accumulators<RowTiles>& accumulators, int round,
                                          std::uint32_t (&words)[2 * sizeof(T)]) {
  if constexpr (sizeof(T) == 4) {
    float values[8];
    exchange.template put<AlongFilters>(accumulators, round);
    __syncwarp();
    exchange.get(0, values);
    __syncwarp();
    memcpy(words, values, sizeof words);
  } else {
#pragma unroll
    for (int member = 0; member < 4; ++member) {
      words[member] = rounded<T>(pair_of(accumulators, Block{AlongFilters, round, member}));
    }
    exchange.transpose(round, words);
  }
}

template <class T>
using Vector = Chunk<T, per_vector<T>>;

template <class T, int Width>
using Access = std::conditional_t<Width == per_vector<T>, uint4, Chunk<T, Width>>;

/// Stores `count` filters, `stride` apart, in accesses of `Width`.
template <int Width, class T>
__device__ __forceinline__ void store_filters(const Vector<T>& results, T* out, int stride,
                                              int count) {
#pragma unroll
  for (int i = 0; i < per_vector<T>; i += Width) {
    Access<T, Width> access;
    memcpy(&access, results.values + i, sizeof access);
    if (i < count) *reinterpret_cast<Access<T, Width>*>(out + (i * stride)) = access;
  }
}

template <class T>
__device__ __forceinline__ Vector<T> load_filters(const T* addend, int stride, int count,
                                                  bool is_vector) {
  if (is_vector) return as_chunk<T>(*reinterpret_cast<const uint4*>(addend));
  Vector<T> vector;
#pragma unroll
  for (int i = 0; i < per_vector<T>; ++i) vector.values[i] = i < count ? addend[i * stride] : T{};
  return vector;
}

/// An offset in out that no pixel has.
inline constexpr int no_pixel = INT32_MIN;

// The next three are for a plain epilogue, which the accumulators already have. Lane l has the
// `offsets` in out of the warp's pixels l and l + 32.

template <class T, int RowTiles>
__device__ __forceinline__ void store_along_filters(const Params& params, const Slice& slice,
                                                    const int (&offsets)[RowTiles / 2],
                                                    const Accumulators<RowTiles>& accumulators) {
  const int lane = unhoisted_thread_index() % 32;
  const QuadExchange exchange;
  const ColumnTile tile = slice.column_tile(params, lane % 4);
  T* const out = advanced(static_cast<T*>(params.epilogue.data.out), tile.first_filter);
  std::uint32_t words[2 * RowTiles][4];
#pragma unroll
  for (int run = 0; run < 2 * RowTiles; ++run)
    transpose<T, true>(exchange, accumulators, run, words[run]);
#pragma unroll
  for (int run = 0; run < 2 * RowTiles; ++run) {
    const int offset = __shfl_sync(~0U, offsets[run / 4], (run % 4 * 8) + (lane / 4));
    store_if(offset != no_pixel && tile.count > 0, advanced(out, offset), words[run]);
  }
}

/// In f32 a quad's pairs already fill a sector, and need no transpose.
template <int RowTiles>
__device__ __forceinline__ void store_pairs(const Params& params, const Slice& slice,
                                            const int (&offsets)[RowTiles / 2],
                                            const Accumulators<RowTiles>& accumulators) {
  const int lane = unhoisted_thread_index() % 32;
  float* const out = advanced(static_cast<float*>(params.epilogue.data.out), lane % 4 * 2);
#pragma unroll
  for (int run = 0; run < 2 * RowTiles; ++run) {
    const int offset = __shfl_sync(~0U, offsets[run / 4], (run % 4 * 8) + (lane / 4));
    float* const pixel = advanced(out, offset);
#pragma unroll
    for (int tile = 0; tile < column_tiles; ++tile) {
      const ColumnTile columns = slice.column_tile(params, tile);
      const float2 pair = pair_of(accumulators, Block{true, run, tile});
      const std::uint32_t words[2] = {__float_as_uint(pair.x), __float_as_uint(pair.y)};
      store_if(offset != no_pixel && lane % 4 * 2 < columns.count,
               advanced(pixel, columns.first_filter), words);
    }
  }
}

template <class T, int RowTiles>
__device__ __forceinline__ void store_along_pixels(const Params& params, const Slice& slice,
                                                   const int (&offsets)[RowTiles / 2],
                                                   const Accumulators<RowTiles>& accumulators) {
  const int lane = unhoisted_thread_index() % 32;
  const int stride = params.conv.channel_strides.out;
  const Exchange<T> exchange;
#pragma unroll
  for (int half = 0; half < RowTiles / 2; ++half) {
    const int offset = __shfl_sync(~0U, offsets[half], (lane % 4 * 8) + (lane / 4));
#pragma unroll
    for (int tile = 0; tile < column_tiles; ++tile) {
      std::uint32_t words[2 * sizeof(T)];
      transpose<T, false>(exchange, accumulators, (half * column_tiles) + tile, words);
      const ColumnTile columns = slice.column_tile(params, tile);
      const int count = offset == no_pixel ? 0 : columns.count;
      T* out = advanced(advanced(static_cast<T*>(params.epilogue.data.out), offset),
                        columns.first_filter * stride);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        store_if(i < count, out,
                 sizeof(T) == 4 ? words[i % (2 * sizeof(T))] : words[i / 2] >> (i % 2 * 16));
        out = advanced(out, stride);
      }
    }
  }
}

/// Applies any epilogue to up to a vector of one pixel's filters, and stores them.
template <class T>
__device__ __forceinline__ void finish_vector(const Params& params, const Pixel& pixel,
                                              int first_filter, int count,
                                              float (&values)[per_vector<T>]) {
  const Conv& conv = params.conv;
  const auto first_in = [&](auto select) {
    return static_cast<T*>(select(params.epilogue.data)) +
           (pixel.offset(conv, select) + (first_filter * select(conv.channel_strides)));
  };
  apply_epilogue<sizeof(T) == 2>(params.epilogue, values, [&](auto select) {
    return load_filters(first_in(select), select(conv.channel_strides), count,
                        conv.has_addend_vectors);
  });
  const Vector<T> results = narrowed<T>(values);
  T* const out = first_in(SelectOut{});
  if (conv.store_width == per_vector<T>) {
    store_filters<per_vector<T>>(results, out, 1, count);
  } else if (conv.store_width == 2) {
    store_filters<2>(results, out, 1, count);
  } else {
    store_filters<1>(results, out, conv.channel_strides.out, count);
  }
}

/// For any epilogue. The loop stays rolled, so that there is one copy of the activations' code.
template <class T, int RowTiles>
__device__ __forceinline__ void store_any(const Params& params, const Slice& slice,
                                          const Tile& tile, int warp_row,
                                          const Accumulators<RowTiles>& accumulators) {
  const Conv& conv = params.conv;
  const int lane = unhoisted_thread_index() % 32;
  const FloatExchange exchange;
#pragma unroll 1
  for (int round = 0; round < 2 * RowTiles; ++round) {
    // Only constant indices: accumulators indexed at run time would go to local memory.
#pragma unroll
    for (int known = 0; known < 2 * RowTiles; ++known) {
      if (known != round) continue;
      if (conv.stores_along_filters) {
        exchange.put<true>(accumulators, known);
      } else {
        exchange.put<false>(accumulators, known);
      }
    }
    __syncwarp();
    const Block block{conv.stores_along_filters, round, lane % 4};
    const ColumnTile filters = slice.column_tile(params, block.tile);
    const Pixel pixel =
        tile.out_pixel(params, spot_of<RowTiles>(params, warp_row, (8 * block.run) + (lane / 4)));
#pragma unroll 1
    for (int first = 0; pixel.exists && first < filters.count; first += per_vector<T>) {
      float values[per_vector<T>];
      exchange.get(first, values);
      finish_vector<T>(params, pixel, filters.first_filter + first, filters.count - first, values);
    }
    __syncwarp();
  }
}

}  // namespace gemmet::detail::cuda::kernels::grouped
