// A grouped product of f16 or bf16 on mma.sync, with any strides. The weights are operand A and the
// rows B, so a tile multiplies only the units of 16 rows that it has. k is summed in order.

#include "backends/cuda/attention/ptx.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/experts/copies.cuh"
#include "backends/cuda/experts/portable.cuh"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

using Bits = std::uint16_t;

/// A box is 64 swizzled rows of 64 elements. A stage has one for each side, and then x's.
constexpr int box_size = 64;
constexpr int box_bytes = 2 * box_size * box_size;
/// A warp takes 32 lines, and every other unit of rows.
constexpr int warp_units = most_portable_rows / row_unit / 2;

using Accumulators = float[warp_units][2][2][4];

constexpr __host__ __device__ int stage_bytes(int height) {
  return (2 + (height / box_size)) * box_bytes;
}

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

template <class T>
__device__ __forceinline__ void multiply(Accumulators& acc, unsigned stage, bool is_k_major,
                                         int rows) {
  const int warp = uniform_warp_index();
  const int lane = threadIdx.x % 32;
  const int first_line = warp % 4 * 32;
  // ldmatrix's four matrices go along a row first, both for x and for N-major weights.
  const int own_row = (lane / 16 * 8) + (lane % 8);
  const int own_vector = lane / 8 % 2;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    std::uint32_t a[2][4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int line = first_line + (16 * i);
      if (is_k_major) {
        ldmatrix(a[i], stage + swizzled(line + (lane % 16), (2 * step) + (lane / 16)));
      } else {
        ldmatrix_transposed(
            a[i], stage + (line / box_size * box_bytes) +
                      swizzled((16 * step) + own_row, (line % box_size / 8) + own_vector));
      }
    }
#pragma unroll
    for (int unit = 0; unit < warp_units; ++unit) {
      const int first_row = ((2 * unit) + (warp / 4)) * row_unit;
      if (first_row >= rows) break;
      std::uint32_t b[4];
      ldmatrix(b, stage + (2 * box_bytes) + swizzled(first_row + own_row, (2 * step) + own_vector));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        mma_m16n8k16<T>(acc[unit][i][0], a[i], {b[0], b[1]});
        mma_m16n8k16<T>(acc[unit][i][1], a[i], {b[2], b[3]});
      }
    }
  }
}

__device__ __forceinline__ void store_sums(const Accumulators& acc, float* sums, int rows) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int unit = 0; unit < warp_units; ++unit) {
    const int first_row = ((2 * unit) + (warp / 4)) * row_unit;
    if (first_row >= rows) break;
    float* const own =
        sums + ((first_row + (lane % 4 * 2)) * sums_pitch) + (warp % 4 * 32) + (lane / 4);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = (i / 4 % 2 * 8) + (i % 2);
      const int line = (i / 8 * 16) + (i / 2 % 2 * 8);
      own[(row * sums_pitch) + line] = acc[unit][i / 8][i / 4 % 2][i % 4];
    }
  }
}

__global__ void __launch_bounds__(block_threads, 2)
    grouped_mma(const __grid_constant__ PortableParams params) {
  for_each_tile<float>(params, [&](const PortableTile& tile, float* sums) {
    const auto stage_at = [&](int stage) {
      return dynamic_shared() + (stage * stage_bytes(params.height));
    };
    const int rows = tile.rows;
    Accumulators acc = {};
    run_pipeline(
        params.k, box_size,
        [&](int stage, std::int64_t k) { load_stage(params, tile, stage_at(stage), k); },
        [&](int stage) {
          const unsigned address = shared_address(stage_at(stage));
          params.x.dtype == DType::f16
              ? multiply<__half>(acc, address, params.is_k_major, rows)
              : multiply<__nv_bfloat16>(acc, address, params.is_k_major, rows);
        });
    store_sums(acc, sums, rows);
  });
}

cudaError_t launch_mma(const PortableParams& params, const Target& target, cudaStream_t stream) {
  return launch(grouped_mma, portable_grid(params, target),
                portable_stages * stage_bytes(params.height), target, stream, params);
}

}  // namespace

Launcher<PortableParams> mma_launcher() {
  return allow_shared_memory(grouped_mma, portable_stages * stage_bytes(most_portable_rows))
             ? launch_mma
             : nullptr;
}

}  // namespace gemmet::detail::cuda::kernels::experts
