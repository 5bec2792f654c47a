// A depthwise convolution with its whole epilogue. A block keeps the filters of its channels in
// shared memory, and a thread slides them along a short run of a row, reading each pixel once.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/depthwise.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int channels = depthwise_channels;
constexpr int pixels = depthwise_pixels;
using Weights = Chunk<float, channels>;

/// Fills `filters`, which is [tap][lane].
template <class T, int Window>
__device__ __forceinline__ void load_filters(const DepthwiseParams& params, Weights* filters,
                                             int channel, int lane, int first_tap, int tap_step) {
  const T* const w = static_cast<const T*>(params.w);
  for (int tap = first_tap; tap < params.window_rows * Window; tap += tap_step) {
    const int offset =
        (tap / Window * params.row_strides.w) + (tap % Window * params.column_strides.w);
    Weights weights;
#pragma unroll
    for (int i = 0; i < channels; ++i) {
      weights.values[i] =
          static_cast<float>(w[((channel + i) * params.channel_strides.w) + offset]);
    }
    filters[(tap * static_cast<int>(params.lanes.value)) + lane] = weights;
  }
}

/// Blocks an SM, or 0 to leave that to ptxas, which would spill in one kernel to fit a third.
template <class T, int Window>
constexpr int resident_blocks = std::is_same_v<T, __nv_bfloat16> && Window == 7 ? 2 : 0;

template <class T, int Window, int Stride>
__global__ void __launch_bounds__(block_threads, resident_blocks<T, Window>)
    depthwise_conv(const __grid_constant__ DepthwiseParams params, const int runs) {
  using Pixel = Chunk<T, channels>;
  constexpr int inputs = ((pixels - 1) * Stride) + Window;
  extern __shared__ Weights filters[];
  const Epilogue& epilogue = params.epilogue;
  const int lanes = static_cast<int>(params.lanes.value);
  const int block_runs = block_threads / lanes;
  int own_run = threadIdx.x;
  const int lane = params.lanes.divmod(own_run);
  const int channel = ((blockIdx.y * lanes) + lane) * channels;
  const bool has_work = own_run < block_runs && channel < params.channels;

  pdl_wait_and_trigger();
  if (has_work) load_filters<T, Window>(params, filters, channel, lane, own_run, block_runs);
  __syncthreads();
  if (!has_work) return;

  for (unsigned run = (blockIdx.x * block_runs) + own_run; run < runs;
       run += gridDim.x * block_runs) {
    int image = static_cast<int>(run);
    const int column = params.runs_per_row.divmod(image) * pixels;
    const int row = params.out_height.divmod(image);
    const int left = (column * Stride) - params.left;
    const T* const x = static_cast<const T*>(params.x) + (image * params.image_strides.x) + channel;

    float accumulators[pixels * channels] = {};
#pragma unroll(Window <= 3 ? 3 : 1)
    for (int step = 0; step < params.window_rows; ++step) {
      const int y = (row * params.row_stride) + (step * params.row_dilation) - params.top;
      const bool has_row = y >= 0 && y < params.height;
      Pixel input_row[inputs];
#pragma unroll
      for (int at = 0; at < inputs; ++at) {
        input_row[at] = {};
        if (has_row && left + at >= 0 && left + at < params.width) {
          input_row[at] = *reinterpret_cast<const Pixel*>(
              x + ((y * params.row_strides.x) + ((left + at) * params.column_strides.x)));
        }
      }
#pragma unroll
      for (int tap = 0; tap < Window; ++tap) {
        const Weights weights = filters[(((step * Window) + tap) * lanes) + lane];
#pragma unroll
        for (int i = 0; i < pixels * channels; ++i) {
          accumulators[i] +=
              weights.values[i % channels] *
              static_cast<float>(input_row[(i / channels * Stride) + tap].values[i % channels]);
        }
      }
    }

    const auto pixel_in = [&](auto select, int at) {
      return reinterpret_cast<Pixel*>(static_cast<T*>(select(epilogue.data)) +
                                      ((image * select(params.image_strides)) +
                                       (row * select(params.row_strides)) +
                                       ((column + at) * select(params.column_strides)) + channel));
    };
    apply_epilogue(epilogue, accumulators, [&](auto select) {
      Chunk<T, pixels * channels> addends{};
#pragma unroll
      for (int at = 0; at < pixels; ++at) {
        if (column + at >= params.out_width) continue;
        const Pixel addend = *pixel_in(select, at);
        memcpy(&addends.values[at * channels], &addend, sizeof addend);
      }
      return addends;
    });
#pragma unroll
    for (int at = 0; at < pixels; ++at) {
      if (column + at >= params.out_width) continue;
      Pixel result;
#pragma unroll
      for (int i = 0; i < channels; ++i) {
        result.values[i] = static_cast<T>(accumulators[(at * channels) + i]);
      }
      *pixel_in(SelectOut{}, at) = result;
    }
  }
}

template <class T, int Window, int Stride>
cudaError_t launch_depthwise(const DepthwiseParams& params, const Target& target,
                             cudaStream_t stream) {
  const std::int64_t lanes = params.lanes.value;
  const std::int64_t runs = params.images * params.out_height.value * params.runs_per_row.value;
  const std::int64_t block_runs = block_threads / lanes;
  const std::int64_t slices = ((params.channels / channels) + lanes - 1) / lanes;
  // Enough blocks to balance the load, and few enough that each reuses its filters many times.
  const std::int64_t blocks =
      std::min((runs + block_runs - 1) / block_runs, 1 + (12 * target.multiprocessors / slices));
  return launch(depthwise_conv<T, Window, Stride>, dim3(grid_for(blocks), grid_for(slices)),
                params.window_rows * Window * lanes * sizeof(Weights), target, stream, params,
                static_cast<int>(runs));
}

template <class T>
Launcher<DepthwiseParams> launcher_for(std::int64_t window, std::int64_t stride) {
  if (stride == 1 && window == 3) return launch_depthwise<T, 3, 1>;
  if (stride == 1 && window == 5) return launch_depthwise<T, 5, 1>;
  if (stride == 1 && window == 7) return launch_depthwise<T, 7, 1>;
  if (stride == 2 && window == 3) return launch_depthwise<T, 3, 2>;
  if (stride == 2 && window == 5) return launch_depthwise<T, 5, 2>;
  return nullptr;
}

}  // namespace

Launcher<DepthwiseParams> depthwise_launcher(DType dtype, std::int64_t window,
                                             std::int64_t stride) {
  switch (dtype) {
    case DType::f16: return launcher_for<__half>(window, stride);
    case DType::bf16: return launcher_for<__nv_bfloat16>(window, stride);
    case DType::f32: return launcher_for<float>(window, stride);
    default: return nullptr;
  }
}

}  // namespace gemmet::detail::cuda::kernels
