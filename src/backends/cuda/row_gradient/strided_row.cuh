#pragma once

// Both passes over a row of softmax_rows.cuh, element by element, in global or shared memory.

#include "backends/cuda/norm/rows.cuh"
#include "backends/cuda/row_gradient/softmax_rows.cuh"

namespace gemmet::detail::cuda::kernels {

/// A tree reduction in shared memory, for a row whose threads are not neighbours.
template <class Sums>
__device__ __forceinline__ Sums reduce_interleaved(Sums own, const RowThreadMap& map, Sums* slots) {
  slots[threadIdx.x] = own;
  __syncthreads();
#pragma unroll 1
  for (int half = map.lanes / 2; half > 0; half /= 2) {
    if (map.lane < half) {
      own.add(slots[threadIdx.x + (half * map.step)]);
      slots[threadIdx.x] = own;
    }
    __syncthreads();
  }
  return slots[map.row];
}

template <class T, class Index>
struct StridedRow {
  /// `Batch` is how many loads of each input a thread has in flight.
  template <int Batch, class Row, class Params, class Locate>
  __device__ __forceinline__ void run(Row& row, const Params& params, const Locate& locate,
                                      bool exists, const RowThreadMap& map) const {
    using Real = Accumulator<T>;
    using Sums = typename Row::Sums;
    constexpr int count = Params::inputs;
    __shared__ Sums slots[block_threads];
    const bool is_leader = exists && map.lane == 0;
    row.load_scalars(locate, is_leader, inputs[0], input_steps[0]);

    // From `column`, which it advances, up to `end`.
    const auto for_each_batch = [&](Index& column, Index end, const auto& use) {
      const auto take = [&](auto constant) {
        constexpr int size = decltype(constant)::value;
        Real values[count][size];
#pragma unroll
        for (int i = 0; i < count * size; ++i) {
          const Index at = (column + (i % size * map.lanes)) * input_steps[i / size];
          values[i / size][i % size] = static_cast<Real>(inputs[i / size][at]);
        }
        use(values, column);
        column += size * map.lanes;
      };
#pragma unroll 1
      while (column + ((Batch - 1) * map.lanes) < end) take(std::integral_constant<int, Batch>{});
#pragma unroll 1
      while (column + map.lanes < end) take(std::integral_constant<int, 2>{});
      if (column < end) take(std::integral_constant<int, 1>{});
    };
    const auto sums_of = [&](Index& column, Index end) {
      Sums own = Sums::none();
      for_each_batch(column, end, [&](const auto& values, Index first) {
        row.add(own, values, first, map.lanes);
      });
      return own;
    };

    Sums sums = Sums::none();
    Index column = map.lane;
    if constexpr (sizeof(Index) == 4) {
      sums = sums_of(column, row.needs_sums ? row.length : 0);
    } else {
      // In blocks, so that a long row's sums do not drift.
      while (row.needs_sums && column < row.length) {
        sums.add(sums_of(column, min(row.length, column + (1024 * map.lanes))));
      }
    }
    if (map.lanes > 1) {
      sums = params.is_column_major
                 ? reduce_interleaved(sums, map, slots)
                 : RowGroup<false>{map.lanes, 1}.all_reduce(sums, Sums::none(), slots);
    }
    row.finish(locate, sums, is_leader);
    if (!exists || params.out == nullptr) return;

    column = map.lane;
    for_each_batch(column, row.has_gradient ? row.length : 0, [&](auto& values, Index first) {
      row.to_gradients(values, first, map.lanes);
#pragma unroll
      for (const Real value : values[0]) {
        gradient[first * gradient_step] = static_cast<T>(value);
        first += map.lanes;
      }
    });
#pragma unroll 1
    for (; column < static_cast<Index>(params.columns.count); column += map.lanes) {
      gradient[column * gradient_step] = row.filler();
    }
  }

  /// With one input, the second is not read.
  const T* inputs[2];
  Index input_steps[2];
  T* gradient;
  Index gradient_step;
};

}  // namespace gemmet::detail::cuda::kernels
