// Global pooling: one window over the whole image, which many threads reduce together.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/pool/pooling.hpp"
#include "backends/cuda/pool/reducer.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int loads_in_flight = 4;

template <class T, bool IsMax>
using ScalarReducer = Reducer<PoolAccumulator<T>, 1, IsMax>;

/// Reduces items `first`, `first + step` and so on, below `end`. Items are `stride` elements apart.
template <bool IsCompensated, class T, int Count, bool IsMax>
__device__ __forceinline__ void reduce_items(Reducer<T, Count, IsMax>& reducer, const T* items,
                                             std::int64_t stride, int first, int step, int end) {
  using Raw = std::conditional_t<Count == 1, T, uint4>;
  for (int item = first; item < end; item += loads_in_flight * step) {
    Raw loaded[loads_in_flight];
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      const int own = item + (load * step);
      if (own < end) loaded[load] = *reinterpret_cast<const Raw*>(items + (own * stride));
    }
    Reducer<T, Count, IsMax> partial;
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      if (item + (load * step) < end) {
        (IsCompensated ? partial : reducer).add(as_chunk<T>(loaded[load]));
      }
    }
    if constexpr (IsCompensated) reducer.add_partial(partial);
  }
}

template <class T, bool IsMax>
__device__ __forceinline__ void store_result(const GlobalPoolParams& params, std::int64_t image,
                                             std::int64_t channel, PoolAccumulator<T> total) {
  const auto pixels = static_cast<PoolAccumulator<T>>(params.pixels);
  auto result = static_cast<T>(IsMax ? total : total / pixels);
  if (may_have_overflowed<T, IsMax>(result)) {
    const T* const first = static_cast<const T*>(params.x) + (image * params.image_strides.x) +
                           (channel * params.channel_strides.x);
    result =
        rescaled_mean<T, std::int64_t>(first, {}, {}, {params.pixels, params.pixel_stride}, pixels);
  }
  T* const out = static_cast<T*>(params.out);
  out[(image * params.image_strides.out) + (channel * params.channel_strides.out)] = result;
}

template <class T, bool IsMax>
__device__ __forceinline__ void store_split(const GlobalPoolParams& params, std::int64_t image,
                                            std::int64_t channel, int split,
                                            PoolAccumulator<T> total) {
  if (params.splits.value == 1) return store_result<T, IsMax>(params, image, channel, total);
  const std::int64_t window = (image * params.channels.value) + channel;
  static_cast<PoolAccumulator<T>*>(params.partials)[(window * params.splits.value) + split] = total;
}

/// A butterfly of warp shuffles, at distances from `least` up to `end`.
template <class T, bool IsMax>
__device__ __forceinline__ PoolAccumulator<T> reduce_warp(PoolAccumulator<T> own, int least,
                                                          int end) {
  for (int distance = least; distance < min(end, 32); distance *= 2) {
    own = ScalarReducer<T, IsMax>::combine(own, __shfl_xor_sync(~0U, own, distance));
  }
  return own;
}

__device__ __forceinline__ int pixels_of_split(const GlobalPoolParams& params, int split) {
  return static_cast<int>(
      min(params.pixels_per_split, params.pixels - (split * params.pixels_per_split)));
}

/// A group of lanes reduces one split of one contiguous plane.
template <class T, bool IsMax, bool IsCompensated>
__global__ void __launch_bounds__(block_threads)
    along_planes(const __grid_constant__ GlobalPoolParams params) {
  using Real = PoolAccumulator<T>;
  constexpr int count = per_vector<T>;
  __shared__ Real of_warps[block_threads / 32];
  const int lanes = 1 << params.lanes_log;
  const int lane = threadIdx.x & (lanes - 1);
  std::int64_t image = global_thread_index() >> params.lanes_log;
  const int split = static_cast<int>(params.splits.divmod(image));
  const std::int64_t channel = params.channels.divmod(image);
  const int size = image < params.images ? pixels_of_split(params, split) : 0;
  const T* const pixels = static_cast<const T*>(params.x) + (image * params.image_strides.x) +
                          (channel * params.channel_strides.x) + (split * params.pixels_per_split);
  const Peeled<T> peeled{pixels, size, 0};

  pdl_wait_and_trigger();
  const T head = lane < peeled.head ? pixels[lane] : T{};
  const T tail = peeled.tail + lane < size ? pixels[peeled.tail + lane] : T{};
  Reducer<T, count, IsMax> reducer;
  reduce_items<IsCompensated>(reducer, pixels + peeled.head, count, lane, lanes, peeled.vectors);
  ScalarReducer<T, IsMax> total;
  if (lane < peeled.head) total.add({static_cast<Real>(head)});
  if (peeled.tail + lane < size) total.add({static_cast<Real>(tail)});
#pragma unroll
  for (const auto value : reducer.state.values) total.add({static_cast<Real>(value)});
  Real own = reduce_warp<T, IsMax>(total.state.values[0], 1, lanes);
  if (lanes > 32) {
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    for (int warp = 1; warp < lanes / 32 && lane == 0; ++warp) {
      own = ScalarReducer<T, IsMax>::combine(own, of_warps[(threadIdx.x / 32) + warp]);
    }
  }
  if (lane == 0 && size > 0) store_split<T, IsMax>(params, image, channel, split, own);
}

/// Up to 32 lanes take consecutive channels, and the groups of lanes in a block interleave pixels.
template <class T, int Count, bool IsMax, bool IsCompensated>
__global__ void __launch_bounds__(block_threads)
    along_channels(const __grid_constant__ GlobalPoolParams params, const Divisor channel_tiles) {
  using Real = PoolAccumulator<T>;
  constexpr int warps = block_threads / 32;
  __shared__ Real of_warps[warps][32 * Count];
  const int lanes = 1 << params.lanes_log;
  const int lane = threadIdx.x & (lanes - 1);
  int image = blockIdx.x;
  const std::int64_t first_channel = std::int64_t{channel_tiles.divmod(image)} * lanes * Count;
  const int split = params.splits.divmod(image);
  const std::int64_t channel = first_channel + (lane * Count);
  const T* const pixels = static_cast<const T*>(params.x) + (image * params.image_strides.x) +
                          (channel * params.channel_strides.x) +
                          (split * params.pixels_per_split * params.pixel_stride);

  pdl_wait_and_trigger();
  Reducer<T, Count, IsMax> reducer;
  reduce_items<IsCompensated>(reducer, pixels, params.pixel_stride, threadIdx.x >> params.lanes_log,
                              block_threads >> params.lanes_log,
                              channel < params.channels.value ? pixels_of_split(params, split) : 0);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const Real own = reduce_warp<T, IsMax>(static_cast<Real>(reducer.state.values[i]), lanes, 32);
    if (threadIdx.x % 32 < lanes) of_warps[threadIdx.x / 32][(lane * Count) + i] = own;
  }
  __syncthreads();
  for (int own = threadIdx.x; own < lanes * Count && first_channel + own < params.channels.value;
       own += block_threads) {
    ScalarReducer<T, IsMax> total;
#pragma unroll
    for (const auto& of_warp : of_warps) total.add({of_warp[own]});
    store_split<T, IsMax>(params, image, first_channel + own, split, total.state.values[0]);
  }
}

/// A warp combines one window's partial results.
template <class T, bool IsMax>
__global__ void __launch_bounds__(block_threads)
    combine_splits(const __grid_constant__ GlobalPoolParams params) {
  std::int64_t image = global_thread_index() / 32;
  if (image >= params.images * params.channels.value) return;
  const int splits = static_cast<int>(params.splits.value);
  pdl_wait_and_trigger();
  ScalarReducer<T, IsMax> total;
  reduce_items<true>(total,
                     static_cast<const PoolAccumulator<T>*>(params.partials) + (image * splits), 1,
                     threadIdx.x % 32, 32, splits);
  const PoolAccumulator<T> all = reduce_warp<T, IsMax>(total.state.values[0], 1, 32);
  const std::int64_t channel = params.channels.divmod(image);
  if (threadIdx.x % 32 == 0) store_result<T, IsMax>(params, image, channel, all);
}

template <class T, bool IsMax>
cudaError_t then_combine(cudaError_t status, const GlobalPoolParams& params, const Target& target,
                         cudaStream_t stream) {
  if (status != cudaSuccess || params.splits.value == 1) return status;
  return launch(combine_splits<T, IsMax>,
                grid_for_threads(32 * params.images * params.channels.value), 0, target, stream,
                params);
}

/// Compensated summation costs registers, and so occupancy and bandwidth. A 16-bit average of few
/// items a thread is as accurate without it.
template <class T, bool IsMax>
constexpr bool may_skip_compensation = sizeof(T) == 2 && !IsMax;
constexpr std::int64_t most_uncompensated_items = 1024;

template <class T, bool IsMax>
cudaError_t launch_along_planes(const GlobalPoolParams& params, const Target& target,
                                cudaStream_t stream) {
  const std::int64_t groups = params.images * params.channels.value * params.splits.value;
  const bool is_long =
      params.pixels_per_split / (per_vector<T> << params.lanes_log) > most_uncompensated_items;
  const auto kernel = is_long ? along_planes<T, IsMax, true>
                              : along_planes<T, IsMax, !may_skip_compensation<T, IsMax>>;
  return then_combine<T, IsMax>(
      launch(kernel, grid_for_threads(groups << params.lanes_log), 0, target, stream, params),
      params, target, stream);
}

template <class T, int Count, bool IsMax>
cudaError_t launch_along_channels(const GlobalPoolParams& params, const Target& target,
                                  cudaStream_t stream) {
  const Divisor channel_tiles{
      divide_up<std::int64_t>(params.channels.value, Count << params.lanes_log)};
  const bool is_long =
      params.pixels_per_split / (block_threads >> params.lanes_log) > most_uncompensated_items;
  const auto kernel = is_long ? along_channels<T, Count, IsMax, true>
                              : along_channels<T, Count, IsMax, !may_skip_compensation<T, IsMax>>;
  return then_combine<T, IsMax>(
      launch(kernel, grid_for(params.images * params.splits.value * channel_tiles.value), 0, target,
             stream, params, channel_tiles),
      params, target, stream);
}

}  // namespace

Launcher<GlobalPoolParams> global_plane_launcher(DType dtype, bool is_max) {
  return with_reducer(dtype, is_max, [](auto element, auto max) -> Launcher<GlobalPoolParams> {
    return launch_along_planes<decltype(element), decltype(max)::value>;
  });
}

Launcher<GlobalPoolParams> global_channel_launcher(DType dtype, bool is_max, bool is_vectorised) {
  return with_reducer(dtype, is_max, [&](auto element, auto max) -> Launcher<GlobalPoolParams> {
    using T = decltype(element);
    constexpr bool takes_max = decltype(max)::value;
    return is_vectorised ? launch_along_channels<T, per_vector<T>, takes_max>
                         : launch_along_channels<T, 1, takes_max>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
