// Softmax and the row norms on short or column-major rows. A block copies a tile of rows to shared
// memory with coalesced 16-byte accesses, works on it there, and copies it out the same way.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/norm/rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The last two dimensions are a matrix, which `tiles_per_matrix` blocks share.
/// An f32 norm fits 40 registers, for six blocks an SM. Unbounded, ptxas takes 48.
template <class T, class Row, class Params>
__global__ void __launch_bounds__(block_threads, Row::is_norm && sizeof(T) == 4 ? 6 : 0)
    staged_rows(const __grid_constant__ Params params, const Divisor tiles_per_matrix) {
  using Real = Accumulator<T>;
  using Offsets = typename Params::Offsets;
  constexpr int count = per_vector<T>;
  T* const tile = dynamic_shared<T>();
  const RowThreadMap map{params};
  const NestDim<Offsets>& matrix_rows = params.rows.dims[0];
  const Offsets& column_strides = params.columns.dims[0].strides;
  const int columns = static_cast<int>(params.columns.count);
  const int tile_rows = 1 << params.tile_rows_log;

  int matrix = blockIdx.x;
  const std::int64_t first = std::int64_t{tiles_per_matrix.divmod(matrix)} * tile_rows;
  const int rows = static_cast<int>(min(std::int64_t{tile_rows}, matrix_rows.size.value - first));
  const Offsets corner = params.rows.offsets((matrix * matrix_rows.size.value) + first);
  const T* const x = static_cast<const T*>(params.x) + corner.x;
  T* const out = static_cast<T*>(params.out) + corner.out;

  // In global memory a column-major tile is one contiguous segment a column. A row-major tile is a
  // single segment.
  const int segment_log = params.is_column_major ? params.tile_rows_log : 30;
  const int segment_size = params.is_column_major ? rows : rows * columns;
  const auto copy_tile = [&](const auto& copy_vector, const auto& copy_element) {
    for (int at = threadIdx.x * count; at < tile_rows * columns; at += block_threads * count) {
      const std::int64_t segment = at >> segment_log;
      const int within = at & ((1 << segment_log) - 1);
      if (within + count <= segment_size) {
        copy_vector(at, segment, within);
        continue;
      }
#pragma unroll 1
      for (int i = 0; within + i < segment_size; ++i) copy_element(at + i, segment, within + i);
    }
  };
  pdl_wait_and_trigger();
  copy_tile([&](int at, std::int64_t segment,
                int within) { cp_async_16(tile + at, x + (segment * column_strides.x) + within); },
            [&](int at, std::int64_t segment, int within) {
              tile[at] = x[(segment * column_strides.x) + within];
            });
  cp_async_wait_all();
  __syncthreads();

  const int step = params.is_column_major ? tile_rows : 1;
#pragma unroll 1
  for (int own_row = map.row; own_row < tile_rows; own_row += map.rows) {
    const bool exists = own_row < rows;
    T* const own = tile + (own_row * (params.is_column_major ? 1 : columns));
    // An explicit trip count: to unroll the loop, the compiler would find one by a division.
    const int trips = exists ? (columns - map.lane + map.lanes - 1) >> params.row_threads_log : 0;
    const auto for_each_column = [&](const auto& use) {
#pragma unroll 4
      for (int trip = 0; trip < trips; ++trip) {
        const int column = map.lane + (trip * map.lanes);
        use(static_cast<Real>(own[column * step]), column);
      }
    };
    Row row = begin_row<Row>(params, own, exists);
    reduce_row<false, Real>(row, map, for_each_column);
    const Offsets start = advanced(corner, matrix_rows.strides, own_row);
    for_each_column([&](Real value, int column) {
      own[column * step] =
          output_of<T>(params, row, value, advanced(start, column_strides, column));
    });
    if constexpr (Row::is_norm) {
      if (exists && map.lane == 0) store_statistics<T>(params, row, start);
    }
  }
  __syncthreads();

  copy_tile(
      [&](int at, std::int64_t segment, int within) {
        __stwb(reinterpret_cast<uint4*>(out + (segment * column_strides.out) + within),
               *reinterpret_cast<const uint4*>(tile + at));
      },
      [&](int at, std::int64_t segment, int within) {
        out[(segment * column_strides.out) + within] = tile[at];
      });
}

struct StagedRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    return [](const Params& params, const Target& target, cudaStream_t stream) {
      const std::int64_t tile_rows = 1 << params.tile_rows_log;
      const std::int64_t matrix_rows = params.rows.dims[0].size.value;
      const Divisor tiles_per_matrix{divide_up(matrix_rows, tile_rows)};
      return launch(staged_rows<T, Row, Params>,
                    grid_for(params.rows.count / matrix_rows * tiles_per_matrix.value),
                    tile_rows * params.columns.count * sizeof(T), target, stream, params,
                    tiles_per_matrix);
    };
  }
};

}  // namespace

template <class Params>
Launcher<Params> staged_rows_launcher(const Params& params, DType dtype) {
  return rows_launcher<StagedRows>(params, dtype);
}

template Launcher<SoftmaxParams> staged_rows_launcher(const SoftmaxParams&, DType);
template Launcher<RowNormParams> staged_rows_launcher(const RowNormParams&, DType);

}  // namespace gemmet::detail::cuda::kernels
