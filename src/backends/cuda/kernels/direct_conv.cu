// Direct convolution on CUDA cores, for groups of a few channels. A thread keeps a column of inputs
// in registers and slides the filter down it. The L1 cache serves what its neighbours read too.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/direct_conv.hpp"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Adds up to `Taps` taps of one column of a filter. `top` is the first output's first row.
/// A `Stride` of 0 stands for any stride and dilation, and takes one tap at a time.
template <int Taps, int Stride, class T>
__device__ __forceinline__ void add_taps(float (&sums)[direct_rows], const ConvAxis& rows,
                                         const T* x, const T* w, int top, int taps) {
  constexpr int step = Stride == 0 ? 1 : Stride;
  constexpr int last_first = (direct_rows - 1) * step;
  const int row_step = Stride == 0 ? rows.stride : 1;
  float inputs[last_first + Taps];
#pragma unroll
  for (int i = 0; i < last_first + Taps; ++i) {
    const unsigned row = top + (i * static_cast<unsigned>(row_step));
    const bool is_read = row < static_cast<unsigned>(rows.size) && i < last_first + taps;
    inputs[i] = is_read ? static_cast<float>(x[static_cast<int>(row) * rows.strides.a]) : 0;
  }
#pragma unroll
  for (int tap = 0; tap < Taps; ++tap) {
    // A weight of 0 in place of this test would carry a NaN in from outside the window.
    if (tap >= taps) break;
    const auto weight = static_cast<float>(w[tap * rows.strides.b]);
#pragma unroll
    for (int i = 0; i < direct_rows; ++i) sums[i] += weight * inputs[(i * step) + tap];
  }
}

template <class T, int Taps, int Stride>
__global__ void __launch_bounds__(block_threads)
    direct_conv(const __grid_constant__ DirectConv work) {
  const Formula& formula = work.formula;
  const ConvAxis& rows = work.rows;
  const ConvAxis& columns = work.columns;
  wait_for_earlier_kernels();
  if (first_of_grid() >= work.threads) return;
  int image = static_cast<int>(first_of_grid());
  int filter = work.filters_are_inner ? work.filters.take(image) : 0;
  const int column = work.out_columns.take(image);
  const int row = work.runs.take(image) * direct_rows;
  if (!work.filters_are_inner) filter = work.filters.take(image);
  int group = filter;
  work.group_filters.take(group);

  const T* x =
      static_cast<const T*>(formula.data.a) +
      ((image * work.image_strides.a) + (group * work.group_channels * work.channel_strides.a));
  const T* w = static_cast<const T*>(formula.data.b) + (filter * work.image_strides.b);
  float sums[direct_rows] = {};
#pragma unroll 1
  for (int channel = 0; channel < work.group_channels;
       ++channel, x += work.channel_strides.a, w += work.channel_strides.b) {
#pragma unroll 1
    for (int tap = 0; tap < columns.taps; ++tap) {
      const int at = (column * columns.stride) + (tap * columns.dilation) - columns.before;
      if (at < 0 || at >= columns.size) continue;
#pragma unroll 1
      for (int first = 0; first < rows.taps; first += Taps) {
        add_taps<Taps, Stride>(sums, rows, x + (at * columns.strides.a),
                               w + ((tap * columns.strides.b) + (first * rows.strides.b)),
                               (row * rows.stride) + (first * rows.dilation) - rows.before,
                               rows.taps - first);
      }
    }
  }

  const int count = rows.outputs - row;
  const auto offset_in = [&](auto pick, int i) {
    return (image * pick(work.image_strides)) + (filter * pick(work.channel_strides)) +
           (column * pick(columns.strides)) + ((row + i) * pick(rows.strides));
  };
  apply_formula(formula, sums, [&](auto pick) {
    Chunk<float, direct_rows> terms{};
#pragma unroll
    for (int i = 0; i < direct_rows; ++i) {
      if (i >= count) break;
      terms.values[i] = load_real<T>(pick(formula.data), offset_in(pick, i), work.has_wide_out);
    }
    return terms;
  });
#pragma unroll
  for (int i = 0; i < direct_rows; ++i) {
    if (i >= count) break;
    const int at = offset_in([](const auto& each) { return each.out; }, i);
    if (work.has_wide_out) {
      static_cast<float*>(formula.data.out)[at] = sums[i];
    } else {
      static_cast<T*>(formula.data.out)[at] = static_cast<T>(sums[i]);
    }
  }
}

template <class T, int Taps, int Stride>
cudaError_t launch_direct(const DirectConv& work, const Target& target, cudaStream_t stream) {
  return launch(direct_conv<T, Taps, Stride>, grid_for_threads(work.threads), 0, target, stream,
                work);
}

template <class T>
Launcher<DirectConv> launcher_for(const ConvAxis& rows) {
  if (rows.dilation > 1 || rows.stride > 2) return launch_direct<T, 1, 0>;
  if (rows.stride == 2) return launch_direct<T, 3, 2>;
  return rows.taps <= 3 ? launch_direct<T, 3, 1> : launch_direct<T, 7, 1>;
}

}  // namespace

Launcher<DirectConv> direct_conv_launcher(DType dtype, const ConvAxis& rows) {
  return dtype == DType::f16 ? launcher_for<__half>(rows) : launcher_for<__nv_bfloat16>(rows);
}

}  // namespace gemmet::detail::cuda::kernels
