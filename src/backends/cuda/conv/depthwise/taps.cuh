#pragma once

// An item's sums, from shared memory.

#include "backends/cuda/conv/depthwise/loads.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

/// Accumulates `Taps` neighbouring columns of the filter, down all its rows. Each input is loaded
/// and widened once for all the outputs of the run that use it. Inputs are `pitch` apart.
template <int Taps, int Stride, int Count, class T>
__device__ __forceinline__ void add_columns(const Params& params, float (&accumulators)[Count],
                                            const Quad<float>* filter, const Quad<T>* inputs,
                                            int pitch) {
  constexpr int run = Count / quad;
  int rows_left = params.rows.taps;
#pragma unroll 1
  do {
    Quad<float> weights[Taps];
#pragma unroll
    for (int tap = 0; tap < Taps; ++tap) weights[tap] = filter[tap];
#pragma unroll
    for (int at = 0; at < ((run - 1) * Stride) + Taps; ++at) {
      const Quad<float> input = widened_quad(inputs[at * pitch]);
#pragma unroll
      for (int output = 0; output < run; ++output) {
        const int tap = at - (output * Stride);
        if (tap < 0 || tap >= Taps) continue;
#pragma unroll
        for (int i = 0; i < quad; ++i) {
          accumulators[(output * quad) + i] += weights[tap].values[i] * input.values[i];
        }
      }
    }
    filter += params.columns.taps;
    inputs += params.rows.pitch;
  } while (--rows_left > 0);
}

/// How many of a filter's `left` columns to take next. Rounding up with weights of 0 would carry a
/// NaN in from outside the window, so other widths are sums of these.
__device__ __forceinline__ int columns_to_take(const Params& params, int left) {
  if (params.columns.stride > 2 || params.tap_gap > 1 || left < 3) return 1;
  if (left == 7 || left >= 10) return 7;
  return left == 6 ? 3 : min(left, 5);
}

template <int Count, class T>
__device__ __forceinline__ void add_filter(const Params& params, float (&accumulators)[Count],
                                           const Quad<float>* filter, const Quad<T>* inputs,
                                           int pitch) {
  const int stride = params.columns.stride;
  int left = params.columns.taps;
#pragma unroll 1
  do {
    int taps = columns_to_take(params, left);
    if (taps == 1) {
      add_columns<1, 1>(params, accumulators, filter, inputs, pitch * stride);
    } else if (stride == 1) {
      if (taps == 3)
        add_columns<3, 1>(params, accumulators, filter, inputs, pitch);
      else if (taps == 5)
        add_columns<5, 1>(params, accumulators, filter, inputs, pitch);
      else if (taps == 7)
        add_columns<7, 1>(params, accumulators, filter, inputs, pitch);
      else
        add_columns<4, 1>(params, accumulators, filter, inputs, pitch);
    } else if (taps < 5) {
      taps = 3;
      add_columns<3, 2>(params, accumulators, filter, inputs, pitch);
    } else if (taps == 5) {
      add_columns<5, 2>(params, accumulators, filter, inputs, pitch);
    } else {
      add_columns<7, 2>(params, accumulators, filter, inputs, pitch);
    }
    filter += taps;
    inputs += taps * pitch * params.tap_gap;
    left -= taps;
  } while (left > 0);
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
