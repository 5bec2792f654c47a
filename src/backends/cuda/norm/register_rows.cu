// Softmax and the row norms on contiguous rows that fit their threads' registers. Each element is
// widened once and its term computed once, which short rows need to keep up with memory.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/norm/register_rows.hpp"
#include "backends/cuda/norm/row_groups.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A norm's scale and bias for one vector of a row. They stay packed until they are used.
template <class T, class Row>
struct VectorWeights {
  template <class Params>
  __device__ __forceinline__ void load([[maybe_unused]] const Params& params,
                                       [[maybe_unused]] const typename Params::Offsets& start,
                                       [[maybe_unused]] int vector) {
    if constexpr (Row::is_norm) {
      const auto vector_of = [&](const void* weights, std::int64_t first) {
        return reinterpret_cast<const uint4*>(static_cast<const T*>(weights) + first)[vector];
      };
      scale = vector_of(params.scale, start.scale);
      if constexpr (Row::is_centred) bias = vector_of(params.bias, start.bias);
    }
  }

  __device__ __forceinline__ Accumulator<T> applied(Accumulator<T> value,
                                                    [[maybe_unused]] int i) const {
    if constexpr (Row::is_norm) {
      const auto gain = static_cast<Accumulator<T>>(as_chunk<T>(scale).values[i]);
      value = Row::is_centred
                  ? fma(value, gain, static_cast<Accumulator<T>>(as_chunk<T>(bias).values[i]))
                  : value * gain;
    }
    return value;
  }

  uint4 scale;
  uint4 bias;
};

template <class T, class Row, class Params>
__global__ void __launch_bounds__(block_threads,
                                  sizeof(T) == 8 ? 2 : (Row::is_norm && sizeof(T) == 2 ? 3 : 4))
    register_rows(const __grid_constant__ Params params) {
  using Real = Accumulator<T>;
  constexpr int count = per_vector<T>;
  const int threads = 1 << params.row_threads_log;
  const int thread = threadIdx.x & (threads - 1);
  const std::int64_t row_index = global_thread_index() >> params.row_threads_log;
  const bool exists = row_index < params.rows.count;
  const auto start = params.rows.offsets(exists ? row_index : 0);
  const T* const x = static_cast<const T*>(params.x) + start.x;
  T* const out = static_cast<T*>(params.out) + start.out;
  const int length = exists ? static_cast<int>(params.columns.count) : 0;
  const Peeled<T> peeled{out, length, 0};
  const auto for_each_vector = [&](const auto& use) {
#pragma unroll
    for (int slot = 0; slot < register_vectors; ++slot) {
      if (const int vector = thread + (slot * threads); vector < peeled.vectors) use(slot, vector);
    }
  };
  // Only softmax has scalars at a row's ends.
  const int ends[2] = {thread, peeled.tail + thread};
  const auto for_each_end = [&](const auto& use) {
    if (!Row::is_norm && ends[0] < peeled.head) use(0);
    if (!Row::is_norm && ends[1] < length) use(1);
  };

  pdl_wait_and_trigger();
  uint4 loaded[register_vectors];
  T loaded_ends[2];
  for_each_vector([&](int slot, int vector) {
    loaded[slot] = reinterpret_cast<const uint4*>(x + peeled.head)[vector];
  });
  for_each_end([&](int end) { loaded_ends[end] = x[ends[end]]; });
  // Few rows get a thread for each vector, and then all their loads are in flight at once.
  VectorWeights<T, Row> weights;
  if (thread < peeled.vectors) weights.load(params, start, thread);
  Row row = begin_row<Row>(params, x, exists);

  Real values[register_vectors][count];
  Real end_values[2];
  RowPartial<Real> partial = empty_partial<true, Real>();
  const auto survey = [&](T element, Real& value) {
    value = static_cast<Real>(element);
    row.reduce_first(value, partial.first, partial.second);
  };
  for_each_vector([&](int slot, int /*vector*/) {
#pragma unroll
    for (int i = 0; i < count; ++i) survey(as_chunk<T>(loaded[slot]).values[i], values[slot][i]);
  });
  for_each_end([&](int end) { survey(loaded_ends[end], end_values[end]); });
  partial = reduce_group<true, Row>(params, partial, 0);
  row.end_survey(partial.first, partial.second);

  partial = empty_partial<false, Real>();
  const auto tally = [&](Real& value) {
    value = row.term(value);
    Row::reduce_second(value, partial.first, partial.second);
  };
  for_each_vector([&](int slot, int /*vector*/) {
#pragma unroll
    for (Real& value : values[slot]) tally(value);
  });
  for_each_end([&](int end) { tally(end_values[end]); });
  partial = reduce_group<false, Row>(params, partial, 0);
  row.end_tally(partial.first, partial.second);

  for_each_vector([&](int slot, int vector) {
    const VectorWeights<T, Row> own = weights;
    if (slot + 1 < register_vectors && vector + threads < peeled.vectors) {
      weights.load(params, start, vector + threads);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      values[slot][i] = own.applied(row.result(values[slot][i]), i);
    }
    reinterpret_cast<Chunk<T, count>*>(out + peeled.head)[vector] = narrowed<T>(values[slot]);
  });
  for_each_end([&](int end) { out[ends[end]] = static_cast<T>(row.result(end_values[end])); });
  if constexpr (Row::is_norm) {
    if (exists && thread == 0) store_statistics<T>(params, row, start);
  }
}

struct RegisterRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    return launch_by_rows<Params, register_rows<T, Row, Params>>;
  }
};

}  // namespace

template <class Params>
Launcher<Params> register_rows_launcher(const Params& params, DType dtype) {
  return rows_launcher<RegisterRows>(params, dtype);
}

template Launcher<SoftmaxParams> register_rows_launcher(const SoftmaxParams&, DType);
template Launcher<RowNormParams> register_rows_launcher(const RowNormParams&, DType);

}  // namespace gemmet::detail::cuda::kernels
