// Softmax's gradient and cross-entropy on short or column-major rows, such as an image's classes.
// A block copies a tile of rows to shared memory, works on it there, and copies it out.

#include "backends/cuda/norm/tile.cuh"
#include "backends/cuda/row_gradient/strided_row.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T, class Params>
__global__ void __launch_bounds__(block_threads, 5)
    staged_rows(const __grid_constant__ Params params) {
  using Row = GradientRow<T, Params, false>;
  const RowThreadMap map{params};
  const auto& matrix_rows = params.rows.dims[0];
  const auto& column_strides = params.columns.dims[0].strides;
  const TileRows<typename Params::Offsets> tile{params,
                                                static_cast<int>(params.first_tile + blockIdx.x)};
  const int rows = tile.count;
  const auto corner = tile.corner;
  T* const out = static_cast<T*>(params.out) + corner.out;

  pdl_wait_and_trigger();
  // The gradient takes the first input's place.
  const TileLayout layouts[2] = {params.tile, params.dout_tile};
  const int starts[2] = {
      place_in_vector(params.out != nullptr ? out : input_at<T>(params, corner, 0)),
      params.tile.size + place_in_vector(input_at<T>(params, corner, 1))};
#pragma unroll
  for (int input = 0; input < Params::inputs; ++input) {
    if (input == 1 && layouts[1].row_step == 0) {
#pragma unroll 1
      for (int column = threadIdx.x; column < params.columns.count; column += block_threads) {
        dynamic_shared<T>()[starts[1] + column] =
            input_at<T>(params, corner, 1)[column * column_strides.dout];
      }
      continue;
    }
    copy_tile<true>(params, layouts[input], rows, starts[input], input_at<T>(params, corner, input),
                    of_input(matrix_rows.strides, input), of_input(column_strides, input));
  }
#pragma unroll 1
  for (int own = threadIdx.x; own < rows; own += block_threads) {
    Row::prefetch(params, advanced(corner, matrix_rows.strides, own));
  }
  cp_async_wait_all();
  __syncthreads();

  [[maybe_unused]] LossTotals totals{};
  // A row of several threads is their only one.
#pragma unroll 1
  for (int own = map.row; own - map.row < rows; own += map.rows) {
    const bool exists = own < rows;
    const auto locate = [&] { return advanced(corner, matrix_rows.strides, exists ? own : 0); };
    const auto held = [&](int input) {
      return dynamic_shared<T>() + starts[input] + (own * layouts[input].row_step);
    };
    const int step = layouts[0].column_step;
    const StridedRow<T, int> place{
        {held(0), held(1)}, {step, layouts[1].column_step}, held(0), step};
    Row row{params, locate(), exists};
    place.template run<4>(row, params, locate, exists, map);
    if constexpr (is_loss<Params>) totals.add(row.totals);
  }
  if constexpr (is_loss<Params>) store_tile_totals(params, blockIdx.x, totals);
  if (params.out == nullptr) return;
  __syncthreads();
  copy_tile<false>(params, layouts[0], rows, starts[0], out, matrix_rows.strides.out,
                   column_strides.out);
}

template <class T, class Params>
cudaError_t launch_staged(const Params& params, const Target& target, cudaStream_t stream) {
  return launch(staged_rows<T, Params>, static_cast<unsigned>(params.tiles),
                (params.tile.size + params.dout_tile.size) * sizeof(T), target, stream, params);
}

}  // namespace

template <class Params>
Launcher<Params> staged_gradient_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<Params> {
    using T = decltype(element);
    if constexpr (sizeof(T) < 8) return launch_staged<T, Params>;
    return nullptr;
  });
}

template Launcher<SoftmaxGradientParams> staged_gradient_launcher(DType);
template Launcher<LossParams> staged_gradient_launcher(DType);

}  // namespace gemmet::detail::cuda::kernels
