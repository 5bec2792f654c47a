// Batch-invariant softmax, for any strides. A row is cut into chunks from its first element on,
// wherever that lies, and a block's threads take them in turn. A short row has fewer threads, which
// changes no sum: those that it lacks would have added zeros. Nor does a masked end.
//
// This file is compiled without FMA contraction, which could differ between its unrolled chunks.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/norm/ordered_softmax.hpp"
#include "backends/cuda/norm/row_groups.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

template <class T>
using RowChunk = Chunk<T, per_vector<T>>;

template <class T>
__device__ __forceinline__ bool is_vector(const T* first, std::int64_t stride, std::int64_t left) {
  return stride == 1 && left >= per_vector<T> && reinterpret_cast<std::uintptr_t>(first) % 16 == 0;
}

/// `left` elements remain of the row.
template <class T>
__device__ __forceinline__ uint4 load(const T* first, std::int64_t stride, std::int64_t left) {
  if (is_vector(first, stride, left)) return *reinterpret_cast<const uint4*>(first);
  RowChunk<T> chunk{};
#pragma unroll
  for (int i = 0; i < per_vector<T>; ++i) {
    if (i < left) chunk.values[i] = first[i * stride];
  }
  return as_chunk<uint4>(chunk).values[0];
}

template <class T>
__device__ __forceinline__ void store(const RowChunk<T>& chunk, T* first, std::int64_t stride,
                                      std::int64_t left) {
  if (is_vector(first, stride, left)) {
    *reinterpret_cast<RowChunk<T>*>(first) = chunk;
    return;
  }
#pragma unroll
  for (int i = 0; i < per_vector<T>; ++i) {
    if (i < left) first[i * stride] = chunk.values[i];
  }
}

/// Each pass reloads the row, from L1 or L2 if it fits.
template <class T, class Row>
__global__ void __launch_bounds__(block_threads)
    ordered_softmax(const __grid_constant__ SoftmaxParams params) {
  using Real = Accumulator<T>;
  constexpr int count = per_vector<T>;
  constexpr int loads_in_flight = 4;
  const int step = count << params.row_threads_log;
  const int own_column = (count * threadIdx.x) & (step - 1);
  const std::int64_t row_index = global_thread_index() >> params.row_threads_log;
  const bool exists = row_index < params.rows.count;
  const SoftmaxOffsets start = params.rows.offsets(exists ? row_index : 0);
  const SoftmaxOffsets& strides = params.columns.dims[0].strides;
  const T* const x = static_cast<const T*>(params.x) + start.x;
  pdl_wait_and_trigger();
  const std::int64_t length = exists ? row_length(params, start) : 0;

  // Calls `use(chunk, column, kept)`, where the chunk's first `kept` elements are not masked.
  const auto for_each_chunk = [&](std::int64_t end, const auto& use) {
#pragma unroll 1
    for (std::int64_t column = own_column; column < end;) {
      uint4 loaded[loads_in_flight];
#pragma unroll
      for (int i = 0; i < loads_in_flight; ++i) {
        const std::int64_t own = column + (i * step);
        loaded[i] = own < length ? load(x + (own * strides.x), strides.x, length - own) : uint4{};
      }
#pragma unroll
      for (int i = 0; i < loads_in_flight; ++i, column += step) {
        const auto kept =
            static_cast<int>(max(min(length - column, std::int64_t{count}), std::int64_t{0}));
        if (column < end) use(as_chunk<T>(loaded[i]), column, kept);
      }
    }
  };
  Row row = begin_row<Row>(params, x, exists);
  const auto reduce = [&](auto is_max) {
    constexpr bool is_max_pass = decltype(is_max)::value;
    CompensatedPartial<is_max_pass, Real> all;
    for_each_chunk(length, [&](const RowChunk<T>& chunk, std::int64_t /*column*/, int kept) {
      RowPartial<Real> partial = empty_partial<is_max_pass, Real>();
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (i < kept) accumulate<is_max_pass>(row, static_cast<Real>(chunk.values[i]), partial);
      }
      all.add(partial);
    });
    return reduce_group<is_max_pass, Row>(params, all.value(), 0);
  };
  row.end_survey(0, reduce(std::true_type{}).second);
  row.end_tally(reduce(std::false_type{}).first, 0);

  const std::int64_t width = exists ? params.columns.count : 0;
  for_each_chunk(width, [&](const RowChunk<T>& chunk, std::int64_t column, int kept) {
    Real results[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const Real result = row.result(row.term(static_cast<Real>(chunk.values[i])));
      results[i] = i < kept ? result : Row::masked();
    }
    store(narrowed<T>(results), static_cast<T*>(params.out) + start.out + (column * strides.out),
          strides.out, width - column);
  });
}

struct OrderedSoftmax {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    return launch_by_rows<Params, ordered_softmax<T, Row>>;
  }
};

}  // namespace

Launcher<SoftmaxParams> ordered_softmax_launcher(const SoftmaxParams& params, DType dtype) {
  return rows_launcher<OrderedSoftmax>(params, dtype);
}

}  // namespace gemmet::detail::cuda::kernels
