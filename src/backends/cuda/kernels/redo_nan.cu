// An infinity in a, b or a bias vector leaves a whole row or column of out not finite. So a block
// reads only the first row and column of its tile, and nearly always ends there.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"
#include "backends/cuda/kernels/redo_nan.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(block_threads) redo_nan(const __grid_constant__ RedoNan work) {
  const Formula& formula = work.formula;
  const auto out = [](const auto& each) { return each.out; };
  wait_for_earlier_kernels();
  for (std::int64_t tile = blockIdx.x; tile < work.tiles; tile += gridDim.x) {
    std::int64_t matrix = tile;
    const std::int64_t left = work.tiles_across.take(matrix) * redo_tile;
    const std::int64_t top = work.tiles_down.take(matrix) * redo_tile;
    const auto rows = static_cast<int>(min(work.rows - top, std::int64_t{redo_tile}));
    const auto columns = static_cast<int>(min(work.columns - left, std::int64_t{redo_tile}));
    const auto element = [&](auto pick, int row, int column) {
      return static_cast<T*>(pick(formula.data)) + (matrix * pick(work.batch_strides)) +
             ((top + row) * pick(work.row_strides)) + ((left + column) * pick(work.column_strides));
    };
    const int own = threadIdx.x;
    const float of_row = *element(out, min(own, rows - 1), 0);
    const float of_column = *element(out, 0, min(own, columns - 1));
    if (__syncthreads_or(!isfinite(of_row) || !isfinite(of_column)) == 0) continue;

#pragma unroll 1
    for (int item = own; item < rows * columns; item += block_threads) {
      const int row = item / columns;
      const int column = item % columns;
      T* const result = element(out, row, column);
      if (!isnan(static_cast<float>(*result))) continue;
      const T* const a = element([](const auto& each) { return each.a; }, row, column);
      const T* const b = element([](const auto& each) { return each.b; }, row, column);
      float sum[1] = {};
      for (std::int64_t step = 0; step < work.k && !isnan(sum[0]); ++step) {
        sum[0] += static_cast<float>(a[step * work.a_k_stride]) *
                  static_cast<float>(b[step * work.b_k_stride]);
      }
      apply_formula<true>(formula, sum,
                          [&](auto pick) { return Chunk<T, 1>{{*element(pick, row, column)}}; });
      *result = static_cast<T>(sum[0]);
    }
  }
}

template <class T>
cudaError_t launch_redo_nan(const RedoNan& work, const Target& target, cudaStream_t stream) {
  return launch(redo_nan<T>, grid_for(work.tiles), 0, target, stream, work);
}

}  // namespace

Launcher<RedoNan> redo_nan_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_redo_nan<__half> : launch_redo_nan<__nv_bfloat16>;
}

}  // namespace gemmet::detail::cuda::kernels
