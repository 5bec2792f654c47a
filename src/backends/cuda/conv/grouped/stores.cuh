#pragma once

// A warp's epilogue. An MMA leaves a pixel's 8 filters spread over a quad of lanes. Each round
// takes four blocks of 8 pixels by 8 filters and transposes them within the quads, so that a lane
// has all
// 8. The four lie along out's contiguous dimension, which coalesces the stores.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/conv/grouped/mainloop.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

/// Transposes 4x4 words within each quad, through the warp's buffer: word i of its lane j becomes
/// word j of its lane i. There are two slots.
class QuadExchange {
 public:
  __device__ __forceinline__ QuadExchange() {
    const int lane = threadIdx.x % 32;
    char* const buffer = shared_memory() + (threadIdx.x / 32 * exchange_bytes);
    // The rotation keeps the stores free of bank conflicts.
    const auto row = [&](int member, int quad) {
      return reinterpret_cast<uint4*>(buffer) + (8 * member) + ((quad + (2 * member)) % 8);
    };
    own_ = row(lane % 4, lane / 4);
    read_ = shared_address(row(lane / 8, lane % 8));
  }

  __device__ __forceinline__ void put(int slot, const std::uint32_t (&words)[4]) const {
    own_[32 * slot] = {words[0], words[1], words[2], words[3]};
  }
  __device__ __forceinline__ void get(int slot, std::uint32_t (&words)[4]) const {
    ldmatrix(words, read_ + (32 * 16 * slot));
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

template <bool AlongFilters, int RowTiles>
__device__ __forceinline__ void put_floats(const QuadExchange& exchange,
                                           const Accumulators<RowTiles>& accumulators, int round) {
  std::uint32_t words[2][4];
#pragma unroll
  for (int member = 0; member < 4; ++member) {
    const float2 pair = pair_of(accumulators, Block{AlongFilters, round, member});
    words[0][member] = __float_as_uint(pair.x);
    words[1][member] = __float_as_uint(pair.y);
  }
  exchange.put(0, words[0]);
  exchange.put(1, words[1]);
}

__device__ __forceinline__ void get_floats(const QuadExchange& exchange, float (&values)[8]) {
  std::uint32_t words[2][4];
  __syncwarp();
  exchange.get(0, words[0]);
  exchange.get(1, words[1]);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = __uint_as_float(words[i % 2][i / 2]);
}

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
__device__ __forceinline__ void transpose(const QuadExchange& exchange,
                                          const Accumulators<RowTiles>& accumulators, int round,
                                          std::uint32_t (&words)[2 * sizeof(T)]) {
  if constexpr (sizeof(T) == 4) {
    float values[8];
    put_floats<AlongFilters>(exchange, accumulators, round);
    get_floats(exchange, values);
    memcpy(words, values, sizeof words);
  } else {
#pragma unroll
    for (int member = 0; member < 4; ++member) {
      words[member] = rounded<T>(pair_of(accumulators, Block{AlongFilters, round, member}));
    }
    exchange.put(round % 2, words);
    __syncwarp();
    exchange.get(round % 2, words);
  }
}

/// Stores `count` filters, `stride` apart, in accesses of `Width`.
template <int Width, class T>
__device__ __forceinline__ void store_filters(const Chunk<T, 8>& results, T* out, int stride,
                                              int count) {
  using Access = std::conditional_t<Width * sizeof(T) == 16, uint4, Chunk<T, Width>>;
#pragma unroll
  for (int i = 0; i < 8; i += Width) {
    Access access;
    memcpy(&access, results.values + i, sizeof access);
    if (i < count) *reinterpret_cast<Access*>(out + (i * stride)) = access;
  }
}

template <int Width, class T>
__device__ __forceinline__ Chunk<T, 8> load_filters(const T* addend, int stride, int count) {
  using Access = std::conditional_t<Width * sizeof(T) == 16, uint4, Chunk<T, Width>>;
  Chunk<T, 8> chunk;
#pragma unroll
  for (int i = 0; i < 8; i += Width) {
    const Access access =
        i < count ? *reinterpret_cast<const Access*>(addend + (i * stride)) : Access{};
    memcpy(chunk.values + i, &access, sizeof access);
  }
  return chunk;
}

/// An offset in out that no pixel has.
inline constexpr int no_pixel = INT32_MIN;

// The next three are for a plain epilogue, which the accumulators already have. Lane l has the
// `offsets` in out of the warp's pixels l and l + 32.

template <class T, int RowTiles>
__device__ __forceinline__ void store_along_filters(const Params& params, const Slice& slice,
                                                    const int (&offsets)[RowTiles / 2],
                                                    const Accumulators<RowTiles>& accumulators) {
  const int lane = threadIdx.x % 32;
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
  const int lane = threadIdx.x % 32;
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
  const int lane = threadIdx.x % 32;
  const int stride = params.conv.channel_strides.out;
  const QuadExchange exchange;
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

/// For any epilogue. The loop stays rolled, so that there is one copy of the activations' code.
template <class T, int RowTiles>
__device__ __forceinline__ void store_any(const Params& params, const Slice& slice,
                                          const Tile& tile, int warp_row,
                                          const Accumulators<RowTiles>& accumulators) {
  const Conv& conv = params.conv;
  const int lane = threadIdx.x % 32;
  const QuadExchange exchange;
#pragma unroll 1
  for (int round = 0; round < 2 * RowTiles; ++round) {
    // Only constant indices: accumulators indexed at run time would go to local memory.
#pragma unroll
    for (int known = 0; known < 2 * RowTiles; ++known) {
      if (known != round) continue;
      if (conv.stores_along_filters) {
        put_floats<true>(exchange, accumulators, known);
      } else {
        put_floats<false>(exchange, accumulators, known);
      }
    }
    float values[8];
    get_floats(exchange, values);
    const Block block{conv.stores_along_filters, round, lane % 4};
    const ColumnTile filters = slice.column_tile(params, block.tile);
    const Pixel pixel =
        tile.out_pixel(params, spot_of<RowTiles>(params, warp_row, (8 * block.run) + (lane / 4)));
    if (!pixel.exists || filters.count <= 0) continue;
    const auto first_in = [&](auto select) {
      return static_cast<T*>(select(params.epilogue.data)) +
             (pixel.offset(conv, select) + (filters.first_filter * select(conv.channel_strides)));
    };
    apply_epilogue<sizeof(T) == 2>(params.epilogue, values, [&](auto select) {
      return conv.addend_width == per_vector<T>
                 ? load_filters<per_vector<T>>(first_in(select), 1, filters.count)
                 : load_filters<1>(first_in(select), select(conv.channel_strides), filters.count);
    });
    const Chunk<T, 8> results = narrowed<T>(values);
    T* const out = first_in(SelectOut{});
    if (conv.store_width == per_vector<T>) {
      store_filters<per_vector<T>>(results, out, 1, filters.count);
    } else if (conv.store_width == 2) {
      store_filters<2>(results, out, 1, filters.count);
    } else {
      store_filters<1>(results, out, conv.channel_strides.out, filters.count);
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::grouped
