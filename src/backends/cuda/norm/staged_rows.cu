// Softmax and the row norms on short or column-major rows. A block copies a tile of rows to shared
// memory, works on it there, and copies it out.

#include "backends/cuda/norm/rows.cuh"
#include "backends/cuda/norm/tile.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// An f32 norm fits 40 registers, for six blocks an SM. Unbounded, ptxas takes 48.
template <class T, class Row, class Params>
__global__ void __launch_bounds__(block_threads, Row::is_norm && sizeof(T) == 4 ? 6 : 0)
    staged_rows(const __grid_constant__ Params params) {
  using Real = Accumulator<T>;
  using Offsets = typename Params::Offsets;
  const RowThreadMap map{params};
  const NestDim<Offsets>& matrix_rows = params.rows.dims[0];
  const Offsets& column_strides = params.columns.dims[0].strides;
  const int columns = static_cast<int>(params.columns.count);
  const int tile_rows = 1 << params.tile_rows_log;
  const TileRows<Offsets> tile{params, static_cast<int>(blockIdx.x)};
  const int rows = tile.count;
  const Offsets corner = tile.corner;
  const T* const x = static_cast<const T*>(params.x) + corner.x;
  T* const out = static_cast<T*>(params.out) + corner.out;
  const int skew = place_in_vector(out);

  pdl_wait_and_trigger();
  copy_tile<true>(params, params.tile, rows, skew, x, matrix_rows.strides.x, column_strides.x);
  cp_async_wait_all();
  __syncthreads();

  const int step = params.tile.column_step;
#pragma unroll 1
  for (int own_row = map.row; own_row < tile_rows; own_row += map.rows) {
    const bool exists = own_row < rows;
    T* const own = dynamic_shared<T>() + skew + (own_row * params.tile.row_step);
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
  copy_tile<false>(params, params.tile, rows, skew, out, matrix_rows.strides.out,
                   column_strides.out);
}

struct StagedRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    return [](const Params& params, const Target& target, cudaStream_t stream) {
      const std::int64_t matrices = params.rows.count / params.rows.dims[0].size.value;
      return launch(staged_rows<T, Row, Params>, grid_for(matrices * params.tiles_per_matrix.value),
                    params.tile.size * sizeof(T), target, stream, params);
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
