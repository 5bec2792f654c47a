// The fused norms with any strides.

#include "backends/cuda/norm/fused_rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Offsets = FusedNormOffsets;

/// One element of what is normalised, times `unit`.
template <class Real>
__device__ __forceinline__ Real input_at(const FusedNormParams& params, std::int64_t x,
                                         std::int64_t residual, Real unit) {
  Real value = load_element<Real>(params.x, x) * unit;
  if (params.residual.data == nullptr) return value;
  value += load_element<Real>(params.residual, residual) * unit;
  if constexpr (sizeof(Real) == 4) {
    with_type(params.sum.dtype, [&](auto type) { value = static_cast<decltype(type)>(value); });
  }
  return value;
}

/// For a row of several dimensions, which is too rare to be worth inlining in every loop.
__device__ __noinline__ Offsets offsets_in(const Nest<Offsets>& columns, std::int64_t column) {
  return columns.offsets(column);
}

/// Each pass reloads the row, from L1 or L2 if it fits. Only the last one writes.
template <class Real, bool IsCentred>
__global__ void __launch_bounds__(block_threads)
    fused_any_rows(const __grid_constant__ FusedNormParams params) {
  const Nest<Offsets>& rows = params.layout.rows;
  const Nest<Offsets>& columns = params.layout.columns;
  const RowThreadMap map{params.layout};
  pdl_wait_and_trigger();
  for (std::int64_t first = std::int64_t{blockIdx.x} * map.rows; first < rows.count;
       first += std::int64_t{gridDim.x} * map.rows) {
    const bool exists = first + map.row < rows.count;
    const Offsets start = rows.offsets(exists ? first + map.row : first);
    Real unit = 1;
    const auto for_each_column = [&](const auto& use) {
#pragma unroll 1
      for (std::int64_t column = map.lane; exists && column < columns.count; column += map.lanes) {
        const Offsets at = columns.rank > 1 ? advanced(start, offsets_in(columns, column), 1)
                                            : advanced(start, columns.dims[0].strides, column);
        use(input_at<Real>(params, at.x, at.residual, unit), at);
      }
    };
    const auto begin_row = [&] {
      return NormRow<Real, IsCentred>{
          settings_of(params, unit),
          IsCentred ? input_at(params, start.x, start.residual, unit) : 0};
    };
    auto row = begin_row();
    for (bool may_repeat = may_halve(params);; may_repeat = false) {
      reduce_row<true, Real>(row, map, for_each_column);
      if (!may_repeat || !__syncthreads_or(exists && !row.is_finite())) break;
      if (!row.is_finite()) unit = 0.5;
      row = begin_row();
    }
    for_each_column([&](Real input, const Offsets& at) {
      const Real value =
          fma(row.result(row.term(input)),
              params.scale.data != nullptr ? load_element<Real>(params.scale, at.scale) : Real{1},
              params.bias.data != nullptr ? load_element<Real>(params.bias, at.bias) : -Real{0});
      store_element(params.sum, at.sum, input);
      store_element(params.out, at.out, value);
    });
    if (exists && map.lane == 0) {
      store_statistics(params, start, row.mean(), row.inverse_deviation());
    }
  }
}

template <class Real, bool IsCentred>
cudaError_t launch_any_rows(const FusedNormParams& params, const Target& target,
                            cudaStream_t stream) {
  const std::int64_t rows = block_threads >> params.layout.row_threads_log;
  return launch(fused_any_rows<Real, IsCentred>,
                grid_for(divide_up(params.layout.rows.count, rows)), 0, target, stream, params);
}

}  // namespace

Launcher<FusedNormParams> fused_any_rows_launcher(const FusedNormParams& params) {
  if (params.x.dtype == DType::f64) {
    return params.is_rms ? launch_any_rows<double, false> : launch_any_rows<double, true>;
  }
  return params.is_rms ? launch_any_rows<float, false> : launch_any_rows<float, true>;
}

}  // namespace gemmet::detail::cuda::kernels
