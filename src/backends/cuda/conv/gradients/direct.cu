// A filter gradient on CUDA cores, and the merge of any filter gradient's splits. A thread keeps a
// tile of weights in registers. Reuse between threads is left to the L1 cache.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/gradients/direct.hpp"
#include "backends/cuda/conv/gradients/merge.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

using Params = DirectFilterGradientParams;

/// One of a filter's weights, and where its pixel of x lies from the start of a window.
struct Addend {
  int taps[3];
  std::int64_t offset;
};

__device__ __forceinline__ Addend addend_at(const Params& params, std::int64_t index) {
  Addend addend{};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Params::Axis& axis = params.axes[i];
    addend.taps[i] = static_cast<int>(axis.taps.divmod(index));
    addend.offset += addend.taps[i] * axis.dilation * axis.x_stride;
  }
  addend.offset += index * params.x_channel_stride;
  return addend;
}

/// Adds one pixel of a batch of images. `filters` and `count` say how much of the tile exists.
template <class T, int Filters>
__device__ __forceinline__ void add_pixel(const Params& params,
                                          Accumulator<T> (&sums)[Filters][item_addends],
                                          const Addend (&addends)[item_addends], const T* x,
                                          const T* dout, std::int64_t pixel, int filters,
                                          int count) {
  unsigned inside = (1U << count) - 1;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const Params::Axis& axis = params.axes[i];
    const std::int64_t output = axis.outputs.divmod(pixel);
    const std::int64_t start = (output * axis.stride) - axis.before;
    dout += output * axis.dout_stride;
    x += start * axis.x_stride;
    if (start >= 0 && start + ((axis.taps.value - 1) * axis.dilation) < axis.size) continue;
#pragma unroll
    for (int j = 0; j < item_addends; ++j) {
      const std::uint64_t at = start + (addends[j].taps[i] * axis.dilation);
      if (at >= static_cast<std::uint64_t>(axis.size)) inside &= ~(1U << j);
    }
  }
  const std::int64_t image = pixel * images_per_pixel;
  const int images = static_cast<int>(min(params.images - image, std::int64_t{images_per_pixel}));
  x += image * params.x_image_stride;
  dout += image * params.dout_image_stride;
#pragma unroll(Filters == 1 ? 2 : 1)
  for (int i = 0; i < images; ++i, x += params.x_image_stride, dout += params.dout_image_stride) {
    T gradients[Filters];
    T inputs[item_addends];
#pragma unroll
    for (int f = 0; f < Filters; ++f) {
      gradients[f] = f < filters ? dout[f * params.dout_channel_stride] : T{};
    }
#pragma unroll
    for (int j = 0; j < item_addends; ++j) {
      inputs[j] = (inside >> j & 1) != 0 ? x[addends[j].offset] : T{};
    }
#pragma unroll
    for (int j = 0; j < item_addends; ++j) {
      if ((inside >> j & 1) == 0) continue;
#pragma unroll
      for (int f = 0; f < Filters; ++f) {
        sums[f][j] += widened(gradients[f], false) * widened(inputs[j], false);
      }
    }
  }
}

/// Adds the lanes' sums of one weight, which lie `step` apart, and stores the split's result.
template <class Real>
__device__ __noinline__ void finish_weight(const Params& params, const Real* sums, int step,
                                           std::int64_t filter, std::int64_t addend) {
  Real sum = 0;
#pragma unroll 4
  for (int lane = 0; lane < 1 << params.lanes_log; ++lane) sum += sums[lane * step];
  const std::int64_t tap = params.taps.divmod(addend);
  const std::int64_t weight =
      (((tap * params.groups.value * params.filters) + filter) * params.channels) + addend;
  if (params.merge.splits == 1) return store_weight(params.merge, weight, sum);
  static_cast<Real*>(params.merge.partials)[(blockIdx.y * params.merge.weights.count) + weight] =
      sum;
}

template <class T, int Filters>
__global__ void __launch_bounds__(block_threads, sizeof(T) < 8 ? 2 : 1)
    direct_filter_gradient(const __grid_constant__ Params params) {
  using Real = Accumulator<T>;
  __shared__ Real exchange[item_addends][block_threads];
  const int lanes = 1 << params.lanes_log;
  const int block_items = block_threads / lanes;
  const int lane_step = params.lanes_are_inner ? 1 : block_items;
  const int lane = threadIdx.x / lane_step % lanes;
  std::int64_t item = (std::int64_t{blockIdx.x} * block_items) +
                      (params.lanes_are_inner ? threadIdx.x / lanes : threadIdx.x % block_items);
  const bool exists = item < params.items;
  const std::int64_t own_filter = params.filter_tiles.divmod(item) * Filters;
  const std::int64_t group = params.groups.divmod(item);
  const std::int64_t filter = (group * params.filters) + own_filter;
  const std::int64_t first = item * item_addends;
  const int filters = static_cast<int>(min(params.filters - own_filter, std::int64_t{Filters}));
  const std::int64_t left = exists ? (params.channels * params.taps.value) - first : 0;
  const int count = static_cast<int>(min(left, std::int64_t{item_addends}));

  // The loop is rolled, as nine copies of its divisions would take long to compile.
  Addend addends[item_addends] = {};
#pragma unroll 1
  for (int j = 0; j < item_addends; ++j) {
#pragma unroll
    for (int i = 1; i < item_addends; ++i) addends[i - 1] = addends[i];
    addends[item_addends - 1] = addend_at(params, first + j);
  }

  pdl_wait_and_trigger();
  const T* const x =
      static_cast<const T*>(params.x) + (group * params.channels * params.x_channel_stride);
  const T* const dout = static_cast<const T*>(params.dout) + (filter * params.dout_channel_stride);
  const std::int64_t begin = blockIdx.y * params.split_pixels;
  const std::int64_t end = exists ? min(begin + params.split_pixels, params.pixels) : 0;
  Real sums[Filters][item_addends] = {};
#pragma unroll 1
  for (std::int64_t pixel = begin + lane; pixel < end; pixel += lanes) {
    add_pixel(params, sums, addends, x, dout, pixel, filters, count);
  }

#pragma unroll
  for (int f = 0; f < Filters; ++f) {
    if (f > 0) __syncthreads();
#pragma unroll
    for (int j = 0; j < item_addends; ++j) exchange[j][threadIdx.x] = sums[f][j];
    __syncthreads();
#pragma unroll 1
    for (int j = lane; j < count && f < filters; j += lanes) {
      finish_weight(params, &exchange[j][threadIdx.x - (lane * lane_step)], lane_step, filter + f,
                    first + j);
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(block_threads) merge(const __grid_constant__ MergeParams params) {
  __shared__ Real exchange[block_threads];
  const int lanes = 1 << params.lanes_log;
  const int block_weights = block_threads >> params.lanes_log;
  const int lane = threadIdx.x / block_weights;
  const std::int64_t count = params.weights.count;
  const std::int64_t weight =
      (std::int64_t{blockIdx.x} * block_weights) + (threadIdx.x % block_weights);
  pdl_wait_and_trigger();
  Real sum = 0;
  if (weight < count) {
#pragma unroll 8
    for (int split = lane; split < params.splits; split += lanes) {
      sum += static_cast<const Real*>(params.partials)[(split * count) + weight];
    }
  }
  exchange[threadIdx.x] = sum;
  __syncthreads();
  if (lane > 0 || weight >= count) return;
  for (int other = 1; other < lanes; ++other)
    sum += exchange[threadIdx.x + (other * block_weights)];
  store_weight(params, weight, sum);
}

unsigned blocks_for(std::int64_t items, int lanes_log) {
  return static_cast<unsigned>(((items << lanes_log) + block_threads - 1) / block_threads);
}

template <class T, int Filters>
cudaError_t launch_direct(const Params& params, const Target& target, cudaStream_t stream) {
  const dim3 grid(blocks_for(params.items, params.lanes_log), params.merge.splits);
  const cudaError_t status =
      launch(direct_filter_gradient<T, Filters>, grid, 0, target, stream, params);
  if (status != cudaSuccess || params.merge.splits == 1) return status;
  return launch_merge(params.merge, target, stream);
}

}  // namespace

cudaError_t launch_merge(const MergeParams& params, const Target& target, cudaStream_t stream) {
  return launch(params.dtype == DType::f64 ? merge<double> : merge<float>,
                blocks_for(params.weights.count, params.lanes_log), 0, target, stream, params);
}

Launcher<Params> direct_filter_gradient_launcher(DType dtype, bool is_wide) {
  return with_real_type(dtype, [is_wide](auto zero) -> Launcher<Params> {
    using T = decltype(zero);
    return is_wide ? launch_direct<T, wide_item_filters> : launch_direct<T, 1>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
