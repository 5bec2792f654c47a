#pragma once

// Kernel::rows. An item is one of the aligned vectors that cover a line, wherever that starts, so
// ragged and short lines keep as many loads in flight as long ones.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/reduce/reducers.cuh"
#include "backends/cuda/reduce/vectors.cuh"

namespace gemmet::detail::cuda::kernels::over_axes {

template <class State>
__device__ __forceinline__ State shuffled_down(State state, int distance) {
  if constexpr (std::is_class_v<State>) {
    return {shuffled_down(state.value, distance), shuffled_down(state.index, distance)};
  } else {
    return __shfl_down_sync(~0U, state, distance);
  }
}

/// The first of each group of neighbouring threads ends with the group's state. `lanes` is a power
/// of two.
template <class Reducer>
__device__ __forceinline__ void merge_group(typename Reducer::State& state, int lanes) {
  const auto merge_in_warp = [&](int count) {
#pragma unroll 1
    for (int distance = count / 2; distance > 0; distance /= 2) {
      Reducer::merge(state, shuffled_down(state, distance));
    }
  };
  merge_in_warp(min(lanes, 32));
  if (lanes <= 32) return;
  constexpr int warps = block_threads / 32;
  __shared__ typename Reducer::State of_warps[warps];
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = state;
  __syncthreads();
  state = of_warps[((threadIdx.x / 32) + (threadIdx.x % 32)) % warps];
  merge_in_warp(lanes / 32);
}

template <class Reducer>
__global__ void __launch_bounds__(block_threads, 4)
    reduce_rows(const __grid_constant__ ReduceParams params) {
  using T = typename Reducer::Element;
  using State = typename Reducer::State;
  constexpr int bytes = sizeof(T);
  constexpr int width = per_vector<T>;
  const Reducer reducer{params};
  const int lanes = params.block.lanes.size();
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const std::int64_t output = global_thread_index() >> params.block.lanes.shift;
  const bool exists = output < params.kept.count;
  const Offsets at = params.kept.offsets(exists ? output : 0);
  const char* x = static_cast<const char*>(params.x);
  step_by(x, at.x * bytes);
  const auto begin = static_cast<int>(blockIdx.y * params.split_items);
  const auto end = static_cast<int>(exists ? min(params.items, begin + params.split_items) : 0);
  // argmax's, of a vector's first element.
  const auto index_at = [&](int line, int vector, int skew) {
    return (line * params.lines.dims[0].strides.to) +
           (((std::int64_t{vector} * width) - (skew / bytes)) * params.step.to);
  };

  State state = Reducer::identity();
  pdl_wait_and_trigger();
  for (int item = begin + lane; item < end; item += batch_vectors * lanes) {
    uint4 loaded[batch_vectors];
    Accumulator<T> values[width];
    // Most of a long line needs no bounds.
    if (item - lane >= params.first_inner_vector &&
        item - lane + (batch_vectors * lanes) <= min(end, params.whole_vectors)) {
      const uint4* const source = vector_holding(x) + item;
#pragma unroll
      for (int i = 0; i < batch_vectors; ++i) loaded[i] = __ldca(source + (i * lanes));
#pragma unroll
      for (int i = 0; i < batch_vectors; ++i) {
        widen<T>(loaded[i], values);
        reducer.add(state, values, index_at(0, item + (i * lanes), skew_of(x)), params.step.to);
      }
      continue;
    }
    // Each vector's bytes from `lows` up to `highs` belong to the line.
    int lows[batch_vectors];
    int highs[batch_vectors];
    std::int64_t firsts[batch_vectors];
#pragma unroll
    for (int i = 0; i < batch_vectors; ++i) {
      int line = item + (i * lanes);
      const bool is_wanted = line < end;
      const int vector = params.line_items.divmod(line);
      const char* const start =
          x + (std::int64_t{line} * params.line_bytes) + (std::int64_t{vector} * 16);
      const int skew = skew_of(start);
      lows[i] = vector == 0 ? skew : 0;
      highs[i] =
          is_wanted ? (min(params.whole_vectors - vector, 1) * 16) + params.spare_bytes + skew : 0;
      firsts[i] = index_at(line, vector, skew);
      if (highs[i] > 0) loaded[i] = load_within(vector_holding(start), params.bounds);
    }
#pragma unroll
    for (int i = 0; i < batch_vectors; ++i) {
      if (highs[i] <= 0) continue;
      widen<T>(loaded[i], values);
      if (lows[i] > 0 || highs[i] < 16) {
        const unsigned mask = (1U << (min(highs[i], 16) / bytes)) - (1U << (lows[i] / bytes));
#pragma unroll
        for (int j = 0; j < width; ++j) {
          if ((mask & (1U << j)) == 0) values[j] = reducer.neutral();
        }
      }
      reducer.add(state, values, firsts[i], params.step.to);
    }
  }

  merge_group<Reducer>(state, lanes);
  if (lane != 0 || !exists) return;
  if (params.splits > 1) {
    own_partials<State>(params)[output] = state;
  } else {
    store_result<Reducer>(params, at.to, state);
  }
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
