// A tile of strips lies in shared memory as in the matrix of short rows. So every global access is
// an aligned vector, whatever those rows' length, and only shared memory is accessed by elements.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/elementwise/strips.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// In vectors. An odd one puts a line's strips in different banks.
__host__ __device__ __forceinline__ int strip_pitch(const StripParams& params) {
  return static_cast<int>(params.length.value) | 1;
}

/// A vector of a long row, and where its first element lies in the tile.
struct StripVector {
  __device__ __forceinline__ StripVector(const StripParams& params, int index, int count) {
    int line = index / strips_per_line;
    const int row = params.length.divmod(line);
    strip = (line * strips_per_line) + (index % strips_per_line);
    offset = (row * params.long_row_stride) + (strip * count);
    place = (strip * strip_pitch(params) * count) + row;
  }
  int strip;
  std::int64_t offset;
  int place;
};

template <class T, bool HasShortInput>
__global__ void __launch_bounds__(block_threads)
    transpose_strips(const __grid_constant__ StripParams params) {
  constexpr int count = per_vector<T>;
  T* const tile = dynamic_shared<T>();
  const int length = static_cast<int>(params.length.value);
  int matrix = blockIdx.x;
  const int first = params.tiles_per_matrix.divmod(matrix) * params.tile_strips;
  const int strips = min(params.tile_strips, params.strips - first);
  const CopyOffsets corner = params.outer.offsets(matrix);
  const std::int64_t along = std::int64_t{first} * count;
  const T* const x =
      static_cast<const T*>(params.x) + corner.x + (along * (HasShortInput ? length : 1));
  T* const out = static_cast<T*>(params.out) + corner.out + (along * (HasShortInput ? 1 : length));
  const auto for_each_dense_vector = [&](const auto& use) {
#pragma unroll 4
    for (int index = threadIdx.x; index < strips * length; index += block_threads) {
      int strip = index;
      const int within = params.length.divmod(strip);
      use(dynamic_shared<uint4>()[(strip * strip_pitch(params)) + within], index * count);
    }
  };
  const int vectors = params.tile_strips * length;

  const PdlScope pdl{params.is_independent};
  if constexpr (HasShortInput) {
    for_each_dense_vector([&](uint4& staged, int offset) { cp_async_16(&staged, x + offset); });
    cp_async_wait_all();
    __syncthreads();
#pragma unroll 2
    for (int index = threadIdx.x; index < vectors; index += block_threads) {
      const StripVector at{params, index, count};
      if (at.strip >= strips) continue;
      Chunk<T, count> chunk;
#pragma unroll
      for (int i = 0; i < count; ++i) chunk.values[i] = tile[at.place + (i * length)];
      // A plain assignment would be split into words.
      __stwb(reinterpret_cast<uint4*>(out + at.offset), as_chunk<uint4>(chunk).values[0]);
    }
  } else {
    constexpr int batch = 4;
#pragma unroll 1
    for (int index = threadIdx.x; index < vectors; index += batch * block_threads) {
      uint4 loaded[batch];
      int places[batch];
#pragma unroll
      for (int turn = 0; turn < batch; ++turn) {
        const StripVector at{params, index + (turn * block_threads), count};
        places[turn] = at.strip < strips ? at.place : -1;
        if (at.strip < strips) loaded[turn] = *reinterpret_cast<const uint4*>(x + at.offset);
      }
#pragma unroll
      for (int turn = 0; turn < batch; ++turn) {
        if (places[turn] < 0) continue;
        const Chunk<T, count> chunk = as_chunk<T>(loaded[turn]);
#pragma unroll
        for (int i = 0; i < count; ++i) tile[places[turn] + (i * length)] = chunk.values[i];
      }
    }
    __syncthreads();
    for_each_dense_vector(
        [&](uint4& staged, int offset) { __stwb(reinterpret_cast<uint4*>(out + offset), staged); });
  }
}

template <class T, bool HasShortInput>
cudaError_t launch_strips(const StripParams& params, const Target& target, cudaStream_t stream) {
  return launch(transpose_strips<T, HasShortInput>,
                grid_for(params.tiles_per_matrix.value * params.outer.count),
                params.tile_strips * strip_pitch(params) * sizeof(uint4), target, stream, params);
}

template <class T>
Launcher<StripParams> launcher_for(bool x_has_short_rows) {
  return x_has_short_rows ? launch_strips<T, true> : launch_strips<T, false>;
}

}  // namespace

Launcher<StripParams> transpose_strips_launcher(std::int64_t element_bytes, bool x_has_short_rows) {
  if (element_bytes == 2) return launcher_for<std::uint16_t>(x_has_short_rows);
  return element_bytes == 4 ? launcher_for<std::uint32_t>(x_has_short_rows) : nullptr;
}

}  // namespace gemmet::detail::cuda::kernels
