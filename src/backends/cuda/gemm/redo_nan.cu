// An infinity in a, b or a bias vector leaves a whole row or column of out not finite. So a block
// reads only the first row and column of its tile, and nearly always stops there.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/redo_nan.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
__global__ void __launch_bounds__(block_threads)
    redo_nan(const __grid_constant__ RedoNanParams params) {
  const Epilogue& epilogue = params.epilogue;
  pdl_wait_and_trigger();
  for (std::int64_t tile = blockIdx.x; tile < params.tiles; tile += gridDim.x) {
    std::int64_t matrix = tile;
    const std::int64_t left = params.tiles_n.divmod(matrix) * redo_tile;
    const std::int64_t top = params.tiles_m.divmod(matrix) * redo_tile;
    const auto rows = static_cast<int>(min(params.m - top, std::int64_t{redo_tile}));
    const auto columns = static_cast<int>(min(params.n - left, std::int64_t{redo_tile}));
    const auto offset = [&](const RedoNanParams::Strides& strides, int row, int column) {
      return (matrix * strides.batch) + ((top + row) * strides.row) +
             ((left + column) * strides.column);
    };
    const auto element = [&](auto select, int row, int column) {
      return static_cast<T*>(select(epilogue.data)) +
             offset(select(params.addend_strides), row, column);
    };
    const int own = threadIdx.x;
    const float of_row = *element(SelectOut{}, min(own, rows - 1), 0);
    const float of_column = *element(SelectOut{}, 0, min(own, columns - 1));
    if (__syncthreads_or(!isfinite(of_row) || !isfinite(of_column)) == 0) continue;

#pragma unroll 1
    for (int item = own; item < rows * columns; item += block_threads) {
      const int row = item / columns;
      const int column = item % columns;
      T* const result = element(SelectOut{}, row, column);
      if (!isnan(static_cast<float>(*result))) continue;
      const T* const a = static_cast<const T*>(params.a) + offset(params.a_strides, row, column);
      const T* const b = static_cast<const T*>(params.b) + offset(params.b_strides, row, column);
      float sum[1] = {};
      for (std::int64_t step = 0; step < params.k && !isnan(sum[0]); ++step) {
        sum[0] += static_cast<float>(a[step * params.a_k_stride]) *
                  static_cast<float>(b[step * params.b_k_stride]);
      }
      apply_epilogue<true>(
          epilogue, sum, [&](auto select) { return Chunk<T, 1>{{*element(select, row, column)}}; });
      *result = static_cast<T>(sum[0]);
    }
  }
}

template <class T>
cudaError_t launch_redo_nan(const RedoNanParams& params, const Target& target,
                            cudaStream_t stream) {
  return launch(redo_nan<T>, grid_for(params.tiles), 0, target, stream, params);
}

}  // namespace

Launcher<RedoNanParams> redo_nan_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_redo_nan<__half> : launch_redo_nan<__nv_bfloat16>;
}

}  // namespace gemmet::detail::cuda::kernels
