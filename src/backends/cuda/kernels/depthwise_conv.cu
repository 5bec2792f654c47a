// A depthwise convolution with its whole epilogue. A block keeps the filters of its channels in
// shared memory, and a thread slides them along a short run of a row, reading each pixel once.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/depthwise_conv.hpp"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numbers.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int channels = depthwise_channels;
constexpr int pixels = depthwise_pixels;
using Weights = Chunk<float, channels>;

/// Fills `filters`, which is [tap][lane].
template <class T, int Window>
__device__ __forceinline__ void load_filters(const DepthwiseConv& work, Weights* filters,
                                             int channel, int lane, int first_tap, int tap_step) {
  const T* const w = static_cast<const T*>(work.formula.data.b);
  for (int tap = first_tap; tap < work.window_rows * Window; tap += tap_step) {
    const int offset = (tap / Window * work.row_strides.b) + (tap % Window * work.column_strides.b);
    Weights weights;
#pragma unroll
    for (int i = 0; i < channels; ++i) {
      weights.values[i] = static_cast<float>(w[((channel + i) * work.channel_strides.b) + offset]);
    }
    filters[(tap * static_cast<int>(work.lanes.value)) + lane] = weights;
  }
}

template <class T, int Window, int Stride>
__global__ void __launch_bounds__(block_threads)
    depthwise_conv(const __grid_constant__ DepthwiseConv work, const int runs) {
  using Pixel = Chunk<T, channels>;
  constexpr int inputs = ((pixels - 1) * Stride) + Window;
  extern __shared__ Weights filters[];
  const Formula& formula = work.formula;
  const int lanes = static_cast<int>(work.lanes.value);
  const int teams = block_threads / lanes;
  int team = threadIdx.x;
  const int lane = work.lanes.take(team);
  const int channel = ((blockIdx.y * lanes) + lane) * channels;
  const bool has_work = team < teams && channel < work.channels;

  wait_for_earlier_kernels();
  if (has_work) load_filters<T, Window>(work, filters, channel, lane, team, teams);
  __syncthreads();
  if (!has_work) return;

  for (unsigned run = (blockIdx.x * teams) + team; run < runs; run += gridDim.x * teams) {
    int image = static_cast<int>(run);
    const int column = work.runs_per_row.take(image) * pixels;
    const int row = work.out_height.take(image);
    const int left = (column * Stride) - work.left;
    const T* const x =
        static_cast<const T*>(formula.data.a) + (image * work.image_strides.a) + channel;

    float sums[pixels * channels] = {};
#pragma unroll(Window <= 3 ? 3 : 1)
    for (int step = 0; step < work.window_rows; ++step) {
      const int y = (row * work.row_stride) + (step * work.row_dilation) - work.top;
      const bool has_row = y >= 0 && y < work.height;
      Pixel line[inputs];
#pragma unroll
      for (int at = 0; at < inputs; ++at) {
        line[at] = {};
        if (has_row && left + at >= 0 && left + at < work.width) {
          line[at] = *reinterpret_cast<const Pixel*>(
              x + ((y * work.row_strides.a) + ((left + at) * work.column_strides.a)));
        }
      }
#pragma unroll
      for (int tap = 0; tap < Window; ++tap) {
        const Weights weights = filters[(((step * Window) + tap) * lanes) + lane];
#pragma unroll
        for (int i = 0; i < pixels * channels; ++i) {
          sums[i] += weights.values[i % channels] *
                     static_cast<float>(line[(i / channels * Stride) + tap].values[i % channels]);
        }
      }
    }

    const auto pixel_in = [&](auto pick, int at) {
      return reinterpret_cast<Pixel*>(static_cast<T*>(pick(formula.data)) +
                                      ((image * pick(work.image_strides)) +
                                       (row * pick(work.row_strides)) +
                                       ((column + at) * pick(work.column_strides)) + channel));
    };
    apply_formula(formula, sums, [&](auto pick) {
      Chunk<T, pixels * channels> terms{};
#pragma unroll
      for (int at = 0; at < pixels; ++at) {
        if (column + at >= work.out_width) continue;
        const Pixel term = *pixel_in(pick, at);
        memcpy(&terms.values[at * channels], &term, sizeof term);
      }
      return terms;
    });
#pragma unroll
    for (int at = 0; at < pixels; ++at) {
      if (column + at >= work.out_width) continue;
      Pixel result;
#pragma unroll
      for (int i = 0; i < channels; ++i) {
        result.values[i] = static_cast<T>(sums[(at * channels) + i]);
      }
      *pixel_in([](const auto& each) { return each.out; }, at) = result;
    }
  }
}

template <class T, int Window, int Stride>
cudaError_t launch_depthwise(const DepthwiseConv& work, const Target& target, cudaStream_t stream) {
  const std::int64_t lanes = work.lanes.value;
  const std::int64_t runs = work.images * work.out_height.value * work.runs_per_row.value;
  const std::int64_t teams = block_threads / lanes;
  const std::int64_t slices = ((work.channels / channels) + lanes - 1) / lanes;
  // Enough blocks to even out the load, and few enough that each uses its filters many times.
  const std::int64_t blocks =
      std::min((runs + teams - 1) / teams, 1 + (12 * target.multiprocessors / slices));
  return launch(depthwise_conv<T, Window, Stride>, dim3(grid_for(blocks), grid_for(slices)),
                work.window_rows * Window * lanes * sizeof(Weights), target, stream, work,
                static_cast<int>(runs));
}

template <class T>
Launcher<DepthwiseConv> launcher_for(std::int64_t window, std::int64_t stride) {
  if (stride == 1 && window == 3) return launch_depthwise<T, 3, 1>;
  if (stride == 1 && window == 5) return launch_depthwise<T, 5, 1>;
  if (stride == 1 && window == 7) return launch_depthwise<T, 7, 1>;
  if (stride == 2 && window == 3) return launch_depthwise<T, 3, 2>;
  if (stride == 2 && window == 5) return launch_depthwise<T, 5, 2>;
  return nullptr;
}

}  // namespace

Launcher<DepthwiseConv> depthwise_launcher(DType dtype, std::int64_t window, std::int64_t stride) {
  switch (dtype) {
    case DType::f16: return launcher_for<__half>(window, stride);
    case DType::bf16: return launcher_for<__nv_bfloat16>(window, stride);
    case DType::f32: return launcher_for<float>(window, stride);
    default: return nullptr;
  }
}

}  // namespace gemmet::detail::cuda::kernels
