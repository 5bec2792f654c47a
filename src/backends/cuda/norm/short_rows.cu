// Softmax and the row norms on short contiguous rows of any alignment. Part of a warp takes a row
// element by element, so nothing is peeled, and the reductions are shuffles alone.

#include "backends/cuda/norm/register_rows.hpp"
#include "backends/cuda/norm/row_groups.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T, class Row, class Params>
__global__ void __launch_bounds__(block_threads) short_rows(const __grid_constant__ Params params) {
  using Real = Accumulator<T>;
  const int lanes = 1 << params.row_threads_log;
  const int lane = threadIdx.x & (lanes - 1);
  const std::int64_t row_index = global_thread_index() >> params.row_threads_log;
  const bool exists = row_index < params.rows.count;
  const auto start = params.rows.offsets(exists ? row_index : 0);
  const T* const x = static_cast<const T*>(params.x) + start.x;
  T* const out = static_cast<T*>(params.out) + start.out;
  const int length = exists ? static_cast<int>(params.columns.count) : 0;
  const auto for_each_column = [&](const auto& use) {
#pragma unroll
    for (int slot = 0; slot < short_row_slots; ++slot) {
      // Short rows skip the instructions of the slots that no thread fills.
      if (slot * lanes >= static_cast<int>(params.columns.count)) break;
      if (const int column = lane + (slot * lanes); column < length) use(slot, column);
    }
  };

  pdl_wait_and_trigger();
  T loaded[short_row_slots];
  for_each_column([&](int slot, int column) { loaded[slot] = x[column]; });
  Row row = begin_row<Row>(params, x, exists);

  Real values[short_row_slots];
  RowPartial<Real> partial = empty_partial<true, Real>();
  for_each_column([&](int slot, int /*column*/) {
    values[slot] = static_cast<Real>(loaded[slot]);
    row.reduce_first(values[slot], partial.first, partial.second);
  });
  partial = reduce_warp<true, Row>(partial, lanes);
  row.end_survey(partial.first, partial.second);

  partial = empty_partial<false, Real>();
  for_each_column([&](int slot, int /*column*/) {
    values[slot] = row.term(values[slot]);
    Row::reduce_second(values[slot], partial.first, partial.second);
  });
  partial = reduce_warp<false, Row>(partial, lanes);
  row.end_tally(partial.first, partial.second);

  // Every scale and bias is loaded before a store, which might alias them for all nvcc knows.
  for_each_column([&](int slot, [[maybe_unused]] int column) {
    values[slot] = row.result(values[slot]);
    if constexpr (Row::is_norm) {
      values[slot] = weighted<T>(params, values[slot], start.scale + column, start.bias + column);
    }
  });
  for_each_column([&](int slot, int column) { out[column] = static_cast<T>(values[slot]); });
  if constexpr (Row::is_norm) {
    if (exists && lane == 0) store_statistics<T>(params, row, start);
  }
}

struct ShortRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    return launch_by_rows<Params, short_rows<T, Row, Params>>;
  }
};

}  // namespace

template <class Params>
Launcher<Params> short_rows_launcher(const Params& params, DType dtype) {
  return rows_launcher<ShortRows>(params, dtype);
}

template Launcher<SoftmaxParams> short_rows_launcher(const SoftmaxParams&, DType);
template Launcher<RowNormParams> short_rows_launcher(const RowNormParams&, DType);

}  // namespace gemmet::detail::cuda::kernels
