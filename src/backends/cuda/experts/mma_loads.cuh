#pragma once

// How the mma.sync kernel fills a stage. A box is 64 swizzled rows of 64 elements. A stage has one
// for each side, and then x's. What lies past k's end is zeros.

#include "backends/cuda/experts/copies.cuh"
#include "backends/cuda/experts/portable.cuh"

namespace gemmet::detail::cuda::kernels::experts {

using Bits = std::uint16_t;

inline constexpr int box_size = 64;
inline constexpr int box_bytes = 2 * box_size * box_size;

__device__ __forceinline__ int swizzled(int row, int vector) {
  return (128 * row) + (16 * (vector ^ (row & 7)));
}

/// `row_at(row)` is the first element of one of the `rows` that exist, and `columns` exist of each.
/// The others are zeros.
template <class RowAt>
__device__ __forceinline__ void load_box(char* box, int piece, std::int64_t rows,
                                         std::int64_t columns, std::int64_t stride, RowAt row_at) {
  const int thread = unhoisted_thread_index();
  const int height = static_cast<int>(min(rows, std::int64_t{box_size}));
  if (piece == 16) {
    const int vector = thread % 8;
    const int bytes = vector_bytes_left(columns - (8 * vector));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = (thread / 8) + (32 * i);
      cp_async_part(shared_address(box) + swizzled(row, vector),
                    row_at(min(row, height - 1)) + (bytes > 0 ? 8 * vector : 0),
                    row < height ? bytes : 0);
    }
    return;
  }
  // A warp takes a row, and a lane two neighbours in it.
  const int lane = thread % 32;
  const auto word_of = [&](int row) { return box + swizzled(row, lane / 4) + (lane % 4 * 4); };
  if (piece == 4) {
    const bool exists = 2 * lane < columns;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = (thread / 32) + (8 * i);
      cp_async_or_zero<4>(shared_address(word_of(row)),
                          row_at(min(row, height - 1)) + (exists ? 2 * lane : 0),
                          exists && row < height);
    }
    return;
  }
  std::uint32_t pairs[8][2];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = (thread / 32) + (8 * i);
    const Bits* const first = row_at(min(row, height - 1)) + (2 * lane * stride);
    pairs[i][0] = load_or_zero(first, row < height && 2 * lane < columns);
    pairs[i][1] = load_or_zero(first + stride, row < height && (2 * lane) + 1 < columns);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    *reinterpret_cast<std::uint32_t*>(word_of((thread / 32) + (8 * i))) =
        pairs[i][0] | (pairs[i][1] << 16U);
  }
}

__device__ __forceinline__ void load_stage(const PortableParams& params, const PortableTile& tile,
                                           char* stage, std::int64_t k) {
#pragma unroll 1
  for (int index = 0; index < 2; ++index) {
    const Side& side = params.sides[index];
    const std::int64_t line =
        (tile.column_tile * params.tile_outputs()) + params.side_offset(index);
    if (line >= params.n) break;
    const Bits* const first = static_cast<const Bits*>(side.weights) +
                              (tile.group * side.group_stride) + (line * side.line_stride) +
                              (k * side.k_stride);
    const bool along_k = params.is_k_major;
    const std::int64_t pitch = along_k ? side.line_stride : side.k_stride;
    load_box(stage + (index * box_bytes), params.weights_piece,
             along_k ? params.n - line : params.k - k, along_k ? params.k - k : params.n - line,
             along_k ? side.k_stride : side.line_stride,
             [&](int row) { return first + (row * pitch); });
  }
  const Bits* const x = static_cast<const Bits*>(params.x.data) + (k * params.x.column_stride);
#pragma unroll 1
  for (int first = 0; first < tile.rows; first += box_size) {
    load_box(stage + (2 * box_bytes) + (128 * first), params.x_piece, tile.rows - first,
             params.k - k, params.x.column_stride,
             [&](int row) { return x + tile.x_offsets[first + row]; });
  }
}

/// The same for whole steps of k of operands with aligned vectors, in a few instructions a copy.
/// Lines and rows that do not exist repeat ones that do, and their sums are dropped.
class VectorLoads {
 public:
  __device__ __forceinline__ VectorLoads(const PortableParams& params, const PortableTile& tile) {
    const int row = threadIdx.x / 8;
    const int element = threadIdx.x % 8 * 8;
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      const Side& side = params.sides[index];
      const std::int64_t first =
          (tile.column_tile * params.tile_outputs()) + params.side_offset(index);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int own = row + (32 * half);
        const std::int64_t line = first + (params.is_k_major ? own : element);
        weights_[index][half] = static_cast<const Bits*>(side.weights) +
                                (tile.group * side.group_stride) +
                                ((line < params.n ? line : 0) * side.line_stride) +
                                ((params.is_k_major ? element : own) * side.k_stride);
      }
    }
  }

  /// Whether no vector of the step at `k` passes an operand's end.
  __device__ __forceinline__ static bool takes(const PortableParams& params, std::int64_t k) {
    return params.has_whole_vectors && k + box_size <= params.k;
  }

  /// The steps come in order.
  __device__ __forceinline__ void load(const PortableParams& params, const PortableTile& tile,
                                       int rows, unsigned stage, std::int64_t k) {
    const int row = threadIdx.x / 8;
    const unsigned own = stage + swizzled(row, threadIdx.x % 8);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Bits*& from = weights_[i / 2][i % 2];
      cp_async_or_zero<16>(own + (i * box_bytes / 2), from, true);
      from += box_size * params.sides[i / 2].k_stride;
    }
    const Bits* const x = static_cast<const Bits*>(params.x.data) + k + (threadIdx.x % 8 * 8);
#pragma unroll
    for (int i = 0; i < most_portable_rows / 32; ++i) {
      if (row + (32 * i) < rows) {
        cp_async_or_zero<16>(own + ((4 + i) * box_bytes / 2), x + tile.x_offsets[row + (32 * i)],
                             true);
      }
    }
  }

 private:
  const Bits* weights_[2][2];
};

}  // namespace gemmet::detail::cuda::kernels::experts
