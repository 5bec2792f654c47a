// Softmax and the row norms with any strides. Each pass reloads the row, from L1 or L2 if it fits.

#include "backends/cuda/norm/rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// For a row of several dimensions, which is too rare to be worth inlining in every loop.
__device__ __noinline__ RowNormOffsets offsets_in(const Nest<RowNormOffsets>& columns,
                                                  std::int64_t column) {
  return columns.offsets(column);
}

/// An f32 norm fits 80 registers, for three blocks an SM. Unbounded, ptxas spills.
template <class T, class Row, class Params>
__global__ void __launch_bounds__(block_threads, Row::is_norm && sizeof(T) == 4 ? 3 : 0)
    any_rows(const __grid_constant__ Params params) {
  using Real = Accumulator<T>;
  using Offsets = typename Params::Offsets;
  constexpr int loads_in_flight = 4;
  const RowThreadMap map{params};
  const int lanes = map.lanes;
  const int rows = map.rows;
  const int lane = map.lane;
  pdl_wait_and_trigger();
  for (std::int64_t first = std::int64_t{blockIdx.x} * rows; first < params.rows.count;
       first += std::int64_t{gridDim.x} * rows) {
    const bool exists = first + map.row < params.rows.count;
    const Offsets start = params.rows.offsets(exists ? first + map.row : 0);
    const std::int64_t length = exists ? row_length(params, start) : 0;
    const T* const x = static_cast<const T*>(params.x) + start.x;
    T* const out = static_cast<T*>(params.out) + start.out;
    const auto offsets_of = [&](std::int64_t column) {
      if constexpr (Row::is_norm) {
        if (params.columns.rank > 1) return offsets_in(params.columns, column);
      }
      return advanced(Offsets{}, params.columns.dims[0].strides, column);
    };
    const auto for_each_column = [&](const auto& use) {
      for (std::int64_t column = lane; column < length; column += loads_in_flight * lanes) {
        T loaded[loads_in_flight];
#pragma unroll
        for (int load = 0; load < loads_in_flight; ++load) {
          const std::int64_t own = column + (load * lanes);
          loaded[load] = x[offsets_of(own < length ? own : column).x];
        }
#pragma unroll
        for (int load = 0; load < loads_in_flight; ++load) {
          const std::int64_t own = column + (load * lanes);
          if (own < length) use(static_cast<Real>(loaded[load]), own);
        }
      }
    };

    Row row = begin_row<Row>(params, x, exists);
    reduce_row<true, Real>(row, map, for_each_column);
    for_each_column([&](Real value, std::int64_t column) {
      const Offsets in_row = offsets_of(column);
      out[in_row.out] = output_of<T>(params, row, value, advanced(start, in_row, 1));
    });
    if (!exists) continue;
    if constexpr (Row::is_norm) {
      if (lane == 0) store_statistics<T>(params, row, start);
    } else {
      for (std::int64_t column = length + lane; column < params.columns.count; column += lanes) {
        out[column * params.columns.dims[0].strides.out] = static_cast<T>(Row::masked());
      }
    }
  }
}

struct AnyRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    return [](const Params& params, const Target& target, cudaStream_t stream) {
      const std::int64_t rows = block_threads >> params.row_threads_log;
      return launch(any_rows<T, Row, Params>, grid_for(divide_up(params.rows.count, rows)), 0,
                    target, stream, params);
    };
  }
};

}  // namespace

template <class Params>
Launcher<Params> any_rows_launcher(const Params& params, DType dtype) {
  return rows_launcher<AnyRows>(params, dtype);
}

template Launcher<SoftmaxParams> any_rows_launcher(const SoftmaxParams&, DType);
template Launcher<RowNormParams> any_rows_launcher(const RowNormParams&, DType);

}  // namespace gemmet::detail::cuda::kernels
