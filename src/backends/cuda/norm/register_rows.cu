// Softmax and the row norms on contiguous rows that fit their threads' registers. Short rows keep
// up with memory only on few instructions: softmax computes each term once, and a norm reduces
// once.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/norm/register_rows.hpp"
#include "backends/cuda/norm/row_groups.cuh"
#include "backends/cuda/norm/weights.cuh"
#include "backends/cuda/norm/widen.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A thread's row, and its vectors of that.
template <class T, class Params>
struct OwnVectors {
  __device__ __forceinline__ explicit OwnVectors(const Params& params)
      : threads(1 << params.row_threads_log),
        thread(threadIdx.x & (threads - 1)),
        exists(global_thread_index() >> params.row_threads_log < params.rows.count),
        start(params.rows.offsets(exists ? global_thread_index() >> params.row_threads_log : 0)),
        x(static_cast<const T*>(params.x) + start.x),
        out(static_cast<T*>(params.out) + start.out),
        length(exists ? static_cast<int>(params.columns.count) : 0) {}

  /// Calls `use(slot, vector)`.
  template <class Use>
  __device__ __forceinline__ void for_each(int vectors, const Use& use) const {
#pragma unroll
    for (int slot = 0; slot < register_vectors; ++slot) {
      if (const int vector = thread + (slot * threads); vector < vectors) use(slot, vector);
    }
  }

  int threads;
  int thread;
  bool exists;
  typename Params::Offsets start;
  const T* x;
  T* out;
  int length;
};

template <class T, class Row>
__global__ void __launch_bounds__(block_threads, sizeof(T) == 8 ? 2 : 4)
    register_softmax(const __grid_constant__ SoftmaxParams params) {
  using Real = Accumulator<T>;
  constexpr int count = per_vector<T>;
  const OwnVectors<T, SoftmaxParams> own{params};
  const Peeled<T> peeled{own.out, own.length, 0};
  const int ends[2] = {own.thread, peeled.tail + own.thread};
  const auto for_each_end = [&](const auto& use) {
    if (ends[0] < peeled.head) use(0);
    if (ends[1] < own.length) use(1);
  };

  pdl_wait_and_trigger();
  uint4 loaded[register_vectors];
  T loaded_ends[2];
  own.for_each(peeled.vectors, [&](int slot, int vector) {
    loaded[slot] = reinterpret_cast<const uint4*>(own.x + peeled.head)[vector];
  });
  for_each_end([&](int end) { loaded_ends[end] = own.x[ends[end]]; });
  Row row = begin_row<Row>(params, own.x, own.exists);

  Real values[register_vectors][count];
  Real end_values[2];
  RowPartial<Real> partial = empty_partial<true, Real>();
  const auto survey = [&](T element, Real& value) {
    value = static_cast<Real>(element);
    row.reduce_first(value, partial.first, partial.second);
  };
  own.for_each(peeled.vectors, [&](int slot, int /*vector*/) {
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
  own.for_each(peeled.vectors, [&](int slot, int /*vector*/) {
#pragma unroll
    for (Real& value : values[slot]) tally(value);
  });
  for_each_end([&](int end) { tally(end_values[end]); });
  partial = reduce_group<false, Row>(params, partial, 0);
  row.end_tally(partial.first, partial.second);

  own.for_each(peeled.vectors, [&](int slot, int vector) {
#pragma unroll
    for (Real& value : values[slot]) value = row.result(value);
    reinterpret_cast<Chunk<T, count>*>(own.out + peeled.head)[vector] = narrowed<T>(values[slot]);
  });
  for_each_end([&](int end) { own.out[ends[end]] = static_cast<T>(row.result(end_values[end])); });
}

/// The row stays packed, and each pass widens it again. More blocks then fit an SM, and keep more
/// loads in flight.
template <class T, class Row>
__global__ void __launch_bounds__(block_threads, sizeof(T) == 8 ? 2 : 4)
    register_norm(const __grid_constant__ RowNormParams params) {
  using Real = Accumulator<T>;
  constexpr int count = per_vector<T>;
  const OwnVectors<T, RowNormParams> own{params};
  const int vectors = own.length / count;
  const auto vector_of = [](const void* array, std::int64_t first, int vector) {
    return reinterpret_cast<const uint4*>(static_cast<const T*>(array) + first)[vector];
  };
  uint4 loaded[register_vectors] = {};
  uint4 scale;
  uint4 bias;
  const auto load_weights = [&](int vector) {
    if (vector >= vectors) return;
    scale = vector_of(params.scale, own.start.scale, vector);
    if constexpr (Row::is_centred) bias = vector_of(params.bias, own.start.bias, vector);
  };
  const auto reduce = [&](auto which, const Row& row) {
    constexpr bool is_max_pass = decltype(which)::value;
    RowPartial<Real> partial = empty_partial<is_max_pass, Real>();
    own.for_each(vectors, [&](int slot, int /*vector*/) {
      Real values[count];
      widen_all(unpacked_here<T>(loaded[slot]), values);
#pragma unroll
      for (const Real value : values) accumulate<is_max_pass>(row, value, partial);
    });
    return reduce_group<is_max_pass, Row>(params, partial, 0);
  };

  pdl_wait_and_trigger();
  own.for_each(vectors, [&](int slot, int vector) { loaded[slot] = vector_of(own.x, 0, vector); });
  // Few rows get a thread for each vector, and then all their loads are in flight at once.
  if (params.has_plain_weights) load_weights(own.thread);

  // With no survey the terms are x itself.
  Row row = begin_row<Row>(params, own.x, false);
  RowPartial<Real> sums = reduce(std::false_type{}, row);
  row.end_tally(sums.first, sums.second);
  const auto inverse_length = static_cast<Real>(params.inverse_length);
  const bool is_plain =
      !own.exists || are_plain_moments(sums.first * inverse_length, sums.second * inverse_length,
                                       static_cast<Real>(params.epsilon));
  // Rows reduce together, but none changes another's result.
  if (own.threads > 32 ? __syncthreads_or(!is_plain) : __any_sync(~0U, !is_plain)) {
    Row surveyed = begin_row<Row>(params, own.x, own.exists);
    sums = reduce(std::true_type{}, surveyed);
    surveyed.end_survey(sums.first, sums.second);
    sums = reduce(std::false_type{}, surveyed);
    surveyed.end_tally(sums.first, sums.second);
    if (!is_plain) row = surveyed;
  }

  const auto write = [&](const auto& scale_and_shift) {
    own.for_each(vectors, [&](int slot, int vector) {
      Real values[count];
      widen_all(unpacked_here<T>(loaded[slot]), values);
#pragma unroll
      for (Real& value : values) value = row.result(row.term(value));
      scale_and_shift(values, slot, vector);
      reinterpret_cast<Chunk<T, count>*>(own.out)[vector] = narrowed<T>(values);
    });
  };
  if (params.has_plain_weights) {
    write([&](Real(&values)[count], int slot, int vector) {
      Real scales[count];
      Real biases[count];
      widen_all(as_chunk<T>(scale), scales);
      if constexpr (Row::is_centred) widen_all(as_chunk<T>(bias), biases);
      if (slot + 1 < register_vectors) load_weights(vector + own.threads);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        values[i] = Row::is_centred ? fma(values[i], scales[i], biases[i]) : values[i] * scales[i];
      }
    });
  } else {
    write([&](Real(&values)[count], int /*slot*/, int vector) {
      apply_any_weights<T, Row, true>(params, values, own.start, vector * count);
    });
  }
  if (own.exists && own.thread == 0) store_statistics<T>(params, row, own.start);
}

struct RegisterRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    if constexpr (Row::is_norm) {
      return launch_by_rows<Params, register_norm<T, Row>>;
    } else {
      return launch_by_rows<Params, register_softmax<T, Row>>;
    }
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
