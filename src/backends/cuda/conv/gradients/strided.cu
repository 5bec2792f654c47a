// The data gradient of a strided depthwise layer in f32. Few taps reach a pixel, and the same ones
// in every image. So a thread keeps its pixel and those weights, and goes through several images.
// Threads follow out's order in memory, which is most of the traffic.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/raw_bits.cuh"
#include "backends/cuda/conv/gradients/strided.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The taps that reach one output along an axis. The `i`th brings the input `i` before `input`.
struct Reach {
  /// Takes this axis's digit off `index`.
  __device__ __forceinline__ Reach(const StridedParams::Axis& axis, int& index)
      : output(axis.by_outputs.divmod(index)),
        input(output + axis.before),
        first_tap(axis.by_stride.divmod(input)) {}

  __device__ __forceinline__ int tap(const ConvAxis& axis, int i) const {
    return first_tap + (i * axis.stride);
  }
  __device__ __forceinline__ bool has(const ConvAxis& axis, int i) const {
    return tap(axis, i) < axis.taps && input >= i && input - i < axis.size;
  }

  int output;
  int input;
  int first_tap;
};

template <int Taps, int Channels>
__global__ void __launch_bounds__(block_threads)
    strided_depthwise(const __grid_constant__ StridedParams params) {
  using Bits = RawBits<Channels * sizeof(float)>;
  const StridedParams::Axis& rows = params.rows;
  const StridedParams::Axis& columns = params.columns;
  pdl_wait_and_trigger();
  if (global_thread_index() >= params.threads) return;
  int index = static_cast<int>(global_thread_index());
  int channel = params.channels_are_inner ? params.channels.divmod(index) : 0;
  const Reach column(columns, index);
  const Reach row(rows, index);
  if (!params.channels_are_inner) channel = params.channels.divmod(index);
  channel *= Channels;

  const float* const w = advanced(params.w, channel * params.channel_strides.w);
  bool has[Taps * Taps];
  int offsets[Taps * Taps];
  float weights[Taps * Taps][Channels];
#pragma unroll
  for (int i = 0; i < Taps * Taps; ++i) {
    has[i] = row.has(rows, i / Taps) && column.has(columns, i % Taps);
    offsets[i] = ((row.input - (i / Taps)) * rows.strides.x) +
                 ((column.input - (i % Taps)) * columns.strides.x);
    const float* const first = advanced(w, (row.tap(rows, i / Taps) * rows.strides.w) +
                                               (column.tap(columns, i % Taps) * columns.strides.w));
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      weights[i][c] =
          __uint_as_float(load_or_zero(advanced(first, params.channel_strides.w, c), has[i]));
    }
  }
  float bias[Channels] = {};
#pragma unroll
  for (int c = 0; c < Channels && params.bias != nullptr; ++c) {
    bias[c] = params.bias[(channel + c) * params.channel_strides.bias];
  }

  const int first = index * params.thread_images;
  const int end = min(first + params.thread_images, params.images);
  const float* const x = params.x + (channel * params.channel_strides.x);
  float* const out =
      params.out + ((channel * params.channel_strides.out) + (row.output * rows.strides.out) +
                    (column.output * columns.strides.out));
  // The images whose loads are in flight together. One past the end is the last again. An input
  // that no tap brings is never loaded, and stays 0.
  constexpr int batch = Channels == 1 ? 4 : (Taps > 2 ? 1 : 2);
  Bits inputs[batch][Taps * Taps] = {};
#pragma unroll 1
  for (int image = first; image < end; image += batch) {
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      const float* const plane = advanced(x, min(image + b, end - 1) * params.image_strides.x);
#pragma unroll
      for (int i = 0; i < Taps * Taps; ++i) {
        if (has[i])
          inputs[b][i] = __ldg(reinterpret_cast<const Bits*>(advanced(plane, offsets[i])));
      }
    }
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      float sums[Channels];
      memcpy(sums, bias, sizeof sums);
#pragma unroll
      for (int i = 0; i < Taps * Taps; ++i) {
        const Chunk<float, Channels> input = as_chunk<float>(inputs[b][i]);
#pragma unroll
        for (int c = 0; c < Channels; ++c) sums[c] += weights[i][c] * input.values[c];
      }
      if (image + b >= end) break;
      *reinterpret_cast<Chunk<float, Channels>*>(
          advanced(out, (image + b) * params.image_strides.out)) = narrowed<float>(sums);
    }
  }
}

template <int Taps, int Channels>
cudaError_t launch_strided(const StridedParams& params, const Target& target, cudaStream_t stream) {
  return launch(strided_depthwise<Taps, Channels>, grid_for_threads(params.threads), 0, target,
                stream, params);
}

}  // namespace

Launcher<StridedParams> strided_launcher(int reach, bool has_quads) {
  if (has_quads)
    return reach > 2 ? launch_strided<3, strided_quad> : launch_strided<2, strided_quad>;
  return reach > 2 ? launch_strided<3, 1> : launch_strided<2, 1>;
}

}  // namespace gemmet::detail::cuda::kernels
