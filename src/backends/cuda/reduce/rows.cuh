#pragma once

// Kernel::rows. An item is one of the aligned vectors that cover a line, wherever that starts, so
// ragged and short lines keep as many loads in flight as long ones. Where an output has one line,
// its first items are the vectors that lie wholly inside that, and need no masks.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/reduce/lanes.cuh"
#include "backends/cuda/reduce/reducers.cuh"
#include "backends/cuda/reduce/vectors.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

/// argmax's index of a vector's first element.
template <class T>
__device__ __forceinline__ std::int64_t index_at(const ReduceParams& params, int line, int vector,
                                                 int skew) {
  const std::int64_t position =
      (std::int64_t{vector} * per_vector<T>)-(skew / static_cast<int>(sizeof(T)));
  return (line * params.lines.dims[0].strides.to) + (position * params.step.to);
}

/// Adds a lane's batch of inner vectors, from `item` on and before `end`.
template <class Reducer>
__device__ __forceinline__ void add_inner(const Reducer& reducer, typename Reducer::State& state,
                                          const char* x, int item, int end) {
  using T = typename Reducer::Element;
  const ReduceParams& params = reducer.params;
  const int lanes = params.block.lanes.size();
  const int first = item + params.first_inner_vector;
  uint4 loaded[batch_vectors];
#pragma unroll
  for (int i = 0; i < batch_vectors; ++i) {
    if (i == 0 || item + (i * lanes) < end)
      loaded[i] = __ldca(vector_holding(x) + first + (i * lanes));
  }
#pragma unroll
  for (int i = 0; i < batch_vectors; ++i) {
    if (i > 0 && item + (i * lanes) >= end) break;
    Accumulator<T> values[per_vector<T>];
    widen<T>(loaded[i], values);
    reducer.add(state, values, index_at<T>(params, 0, first + (i * lanes), skew_of(x)),
                params.step.to);
  }
}

/// The same for the other vectors, which count from 0 again. Even an absent one is added: where a
/// load might go unused, ptxas has each of the next batch's wait for the one before.
template <int Batch, class Reducer>
__device__ __forceinline__ void add_masked(const Reducer& reducer, typename Reducer::State& state,
                                           const char* x, int item, int end) {
  using T = typename Reducer::Element;
  constexpr int bytes = sizeof(T);
  const ReduceParams& params = reducer.params;
  uint4 loaded[Batch] = {};
  // Each vector's bytes from `lows` up to `highs` belong to the line.
  int lows[Batch];
  int highs[Batch];
  std::int64_t indices[Batch];
#pragma unroll
  for (int i = 0; i < Batch; ++i) {
    int line = item + (i * params.block.lanes.size());
    const bool exists = line < end;
    int vector = params.line_items.divmod(line);
    if (vector >= params.first_inner_vector) vector += params.inner_vectors;
    const char* const start =
        x + (std::int64_t{line} * params.line_bytes) + (std::int64_t{vector} * 16);
    const int skew = skew_of(start);
    lows[i] = vector == 0 ? skew : 0;
    highs[i] =
        exists ? (min(params.whole_vectors - vector, 1) * 16) + params.spare_bytes + skew : 0;
    indices[i] = index_at<T>(params, line, vector, skew);
    if (highs[i] > 0) loaded[i] = load_within(vector_holding(start), params.bounds);
  }
#pragma unroll
  for (int i = 0; i < Batch; ++i) {
    Accumulator<T> values[per_vector<T>];
    widen<T>(loaded[i], values);
    if (lows[i] > 0 || highs[i] < 16) {
      const auto high = static_cast<unsigned>(min(max(highs[i], 0), 16));
      const unsigned mask =
          ((1U << (high / bytes)) - 1) & (~0U << (static_cast<unsigned>(lows[i]) / bytes));
#pragma unroll
      for (int j = 0; j < per_vector<T>; ++j) {
        if ((mask & (1U << j)) == 0) values[j] = reducer.neutral();
      }
    }
    reducer.add(state, values, indices[i], params.step.to);
  }
}

template <class Reducer>
__global__ void __launch_bounds__(block_threads, resident_blocks(Kernel::rows))
    reduce_rows(const __grid_constant__ ReduceParams params) {
  using State = typename Reducer::State;
  const Reducer reducer{params};
  const int lanes = params.block.lanes.size();
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const std::int64_t output = global_thread_index() >> params.block.lanes.shift;
  const bool exists = output < params.kept.count;
  const Offsets at = params.kept.offsets(exists ? output : 0);
  const char* x = static_cast<const char*>(params.x);
  step_by(x, at.x * static_cast<int>(sizeof(typename Reducer::Element)));
  const auto begin = static_cast<int>(blockIdx.y * params.split_items);
  const auto end = static_cast<int>(exists ? min(params.items, begin + params.split_items) : 0);
  const int inner = params.inner_vectors;

  State state = Reducer::identity();
  pdl_wait_and_trigger();
  if (params.lines.count > 1) {
#pragma unroll 1
    for (int item = begin + lane; item < end; item += batch_vectors * lanes) {
      add_masked<batch_vectors>(reducer, state, x, item, end);
    }
  } else {
#pragma unroll 1
    for (int item = max(begin - inner, 0) + lane; item < end - inner; item += lanes) {
      add_masked<1>(reducer, state, x, item, end - inner);
    }
  }
#pragma unroll 1
  for (int item = begin + lane; item < min(end, inner); item += batch_vectors * lanes) {
    add_inner(reducer, state, x, item, min(end, inner));
  }

  merge_in_block<Reducer>(state, lanes);
  if (lane != 0 || !exists) return;
  if (params.splits > 1) {
    own_partials<State>(params)[output] = state;
  } else {
    store_result<Reducer>(params, at.to, state);
  }
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
