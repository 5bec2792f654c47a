// Direct convolution on CUDA cores, for groups of a few channels. A thread keeps a column of inputs
// in registers and slides the filter down it. Reuse between threads is left to the L1 cache.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/direct.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Accumulates up to `Taps` taps of one filter column. `top` is the first output's first input row.
/// A `Stride` of 0 stands for any stride and dilation, and takes one tap at a time.
template <int Taps, int Stride, class T>
__device__ __forceinline__ void add_taps(float (&accumulators)[direct_rows], const ConvAxis& rows,
                                         const T* x, const T* w, int top, int taps) {
  constexpr int step = Stride == 0 ? 1 : Stride;
  constexpr int last_first = (direct_rows - 1) * step;
  const int row_step = Stride == 0 ? rows.stride : 1;
  float inputs[last_first + Taps];
#pragma unroll
  for (int i = 0; i < last_first + Taps; ++i) {
    const unsigned row = top + (i * static_cast<unsigned>(row_step));
    const bool is_read = row < static_cast<unsigned>(rows.size) && i < last_first + taps;
    inputs[i] = is_read ? static_cast<float>(x[static_cast<int>(row) * rows.strides.x]) : 0;
  }
#pragma unroll
  for (int tap = 0; tap < Taps; ++tap) {
    // A weight of 0 in place of this test would carry a NaN in from outside the window.
    if (tap >= taps) break;
    const auto weight = static_cast<float>(w[tap * rows.strides.w]);
#pragma unroll
    for (int i = 0; i < direct_rows; ++i) accumulators[i] += weight * inputs[(i * step) + tap];
  }
}

template <class T, int Taps, int Stride>
__global__ void __launch_bounds__(block_threads)
    direct_conv(const __grid_constant__ DirectParams params) {
  const Epilogue& epilogue = params.epilogue;
  const ConvAxis& rows = params.rows;
  const ConvAxis& columns = params.columns;
  pdl_wait_and_trigger();
  if (global_thread_index() >= params.threads) return;
  int image = static_cast<int>(global_thread_index());
  int filter = params.filters_are_inner ? params.filters.divmod(image) : 0;
  const int column = params.out_columns.divmod(image);
  const int row = params.runs.divmod(image) * direct_rows;
  if (!params.filters_are_inner) filter = params.filters.divmod(image);
  int group = filter;
  params.group_filters.divmod(group);

  const T* x = static_cast<const T*>(params.x) +
               ((image * params.image_strides.x) +
                (group * params.group_channels * params.channel_strides.x));
  const T* w = static_cast<const T*>(params.w) + (filter * params.image_strides.w);
  float accumulators[direct_rows] = {};
#pragma unroll 1
  for (int channel = 0; channel < params.group_channels;
       ++channel, x += params.channel_strides.x, w += params.channel_strides.w) {
#pragma unroll 1
    for (int tap = 0; tap < columns.taps; ++tap) {
      const int at = (column * columns.stride) + (tap * columns.dilation) - columns.before;
      if (at < 0 || at >= columns.size) continue;
#pragma unroll 1
      for (int first = 0; first < rows.taps; first += Taps) {
        add_taps<Taps, Stride>(accumulators, rows, x + (at * columns.strides.x),
                               w + ((tap * columns.strides.w) + (first * rows.strides.w)),
                               (row * rows.stride) + (first * rows.dilation) - rows.before,
                               rows.taps - first);
      }
    }
  }

  const int count = rows.outputs - row;
  const auto offset_in = [&](auto select, int i) {
    return (image * select(params.image_strides)) + (filter * select(params.channel_strides)) +
           (column * select(columns.strides)) + ((row + i) * select(rows.strides));
  };
  apply_epilogue(epilogue, accumulators, [&](auto select) {
    Chunk<float, direct_rows> addends{};
#pragma unroll
    for (int i = 0; i < direct_rows; ++i) {
      if (i >= count) break;
      addends.values[i] =
          load_real<T>(select(epilogue.data), offset_in(select, i), params.has_wide_out);
    }
    return addends;
  });
#pragma unroll
  for (int i = 0; i < direct_rows; ++i) {
    if (i >= count) break;
    const int at = offset_in(SelectOut{}, i);
    if (params.has_wide_out) {
      static_cast<float*>(epilogue.data.out)[at] = accumulators[i];
    } else {
      static_cast<T*>(epilogue.data.out)[at] = static_cast<T>(accumulators[i]);
    }
  }
}

template <class T, int Taps, int Stride>
cudaError_t launch_direct(const DirectParams& params, const Target& target, cudaStream_t stream) {
  return launch(direct_conv<T, Taps, Stride>, grid_for_threads(params.threads), 0, target, stream,
                params);
}

template <class T>
Launcher<DirectParams> launcher_for(const ConvAxis& rows) {
  if (rows.dilation > 1 || rows.stride > 2) return launch_direct<T, 1, 0>;
  if (rows.stride == 2) return launch_direct<T, 3, 2>;
  return rows.taps <= 3 ? launch_direct<T, 3, 1> : launch_direct<T, 7, 1>;
}

}  // namespace

Launcher<DirectParams> direct_conv_launcher(DType dtype, const ConvAxis& rows) {
  return dtype == DType::f16 ? launcher_for<__half>(rows) : launcher_for<__nv_bfloat16>(rows);
}

}  // namespace gemmet::detail::cuda::kernels
