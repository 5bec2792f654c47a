#pragma once

// Merges the states of groups of neighbouring threads. A group's size is a power of two, and its
// first thread ends with its state.

#include "backends/cuda/reduce/params.hpp"

namespace gemmet::detail::cuda::kernels::over_axes {

template <class State>
__device__ __forceinline__ State shuffled_down(State state, int distance) {
  if constexpr (std::is_class_v<State>) {
    const auto [first, second] = state;
    return {shuffled_down(first, distance), shuffled_down(second, distance)};
  } else {
    return __shfl_down_sync(~0U, state, distance);
  }
}

template <class Reducer>
__device__ __forceinline__ void merge_in_warp(typename Reducer::State& state, int lanes) {
#pragma unroll 1
  for (int distance = lanes >> 1; distance > 0; distance >>= 1) {
    Reducer::merge(state, shuffled_down(state, distance));
  }
}

template <class Reducer>
__device__ __forceinline__ void merge_in_block(typename Reducer::State& state, int lanes) {
  merge_in_warp<Reducer>(state, min(lanes, 32));
  if (lanes <= 32) return;
  constexpr int warps = block_threads / 32;
  __shared__ typename Reducer::State of_warps[warps];
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = state;
  __syncthreads();
  state = of_warps[((threadIdx.x / 32) + (threadIdx.x % 32)) % warps];
  merge_in_warp<Reducer>(state, lanes / 32);
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
