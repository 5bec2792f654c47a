// Softmax and the norms with any strides. Each pass reads the row anew, from cache if it can.

#include "backends/cuda/kernels/rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// For a row of several dimensions, which is too rare to be worth its code in every loop.
__device__ __noinline__ Offsets offsets_in(const Nest& entries, std::int64_t entry) {
  return entries.offsets(entry);
}

template <class T, class Row>
__global__ void __launch_bounds__(block_threads) any_rows(const __grid_constant__ Rows work) {
  using Real = Wide<T>;
  constexpr int depth = 4;
  const Seat seat{work};
  const int lanes = seat.lanes;
  const int rows = seat.rows;
  const int lane = seat.lane;
  wait_for_earlier_kernels();
  for (std::int64_t first = std::int64_t{blockIdx.x} * rows; first < work.rows.count;
       first += std::int64_t{gridDim.x} * rows) {
    const bool exists = first + seat.row < work.rows.count;
    const Offsets start = work.rows.offsets(exists ? first + seat.row : 0);
    const std::int64_t length = exists ? length_of<Row>(work, start) : 0;
    const T* const x = static_cast<const T*>(work.formula.data.a) + start.a;
    T* const out = static_cast<T*>(work.formula.data.out) + start.out;
    const auto offsets_of = [&](std::int64_t entry) {
      return Row::is_norm && work.entries.rank > 1
                 ? offsets_in(work.entries, entry)
                 : Nest::moved({}, work.entries.dims[0].strides, entry);
    };
    const auto for_each_entry = [&](const auto& use) {
      for (std::int64_t entry = lane; entry < length; entry += depth * lanes) {
        T loaded[depth];
#pragma unroll
        for (int turn = 0; turn < depth; ++turn) {
          const std::int64_t own = entry + (turn * lanes);
          loaded[turn] = x[offsets_of(own < length ? own : entry).a];
        }
#pragma unroll
        for (int turn = 0; turn < depth; ++turn) {
          const std::int64_t own = entry + (turn * lanes);
          if (own < length) use(static_cast<Real>(loaded[turn]), own);
        }
      }
    };

    Row row = begin_row<T, Row>(work, x, exists);
    measure_row<true, Real>(row, seat, for_each_entry);
    for_each_entry([&](Real value, std::int64_t entry) {
      const Offsets at = offsets_of(entry);
      out[at.out] = finish_entry<T>(work, row, value, start.b + at.b, start.bias + at.bias);
    });
    if (!exists) continue;
    if constexpr (Row::is_norm) {
      if (lane == 0) store_statistics<T>(work, row, start);
    } else {
      for (std::int64_t entry = length + lane; entry < work.entries.count; entry += lanes) {
        out[entry * work.entries.dims[0].strides.out] = static_cast<T>(Row::masked());
      }
    }
  }
}

struct AnyRows {
  template <class T, class Row>
  static Launcher<Rows> of() {
    return [](const Rows& work, const Target& target, cudaStream_t stream) {
      const std::int64_t rows = block_threads >> work.lanes_log;
      return launch(any_rows<T, Row>, grid_for(divide_up(work.rows.count, rows)), 0, target, stream,
                    work);
    };
  }
};

}  // namespace

Launcher<Rows> any_rows_launcher(RowFunction function, DType dtype) {
  return rows_launcher<AnyRows>(function, dtype);
}

}  // namespace gemmet::detail::cuda::kernels
