// Pooling with one window an image, which many threads share.

#include "backends/cuda/kernels/fold.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/pooling.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int depth = 4;

template <class T, bool IsMax>
using Total = Fold<Carrier<T>, 1, IsMax>;

/// Folds items `first`, `first + step` and so on, below `end`. They lie `stride` elements apart.
template <bool IsLong, class T, int Count, bool IsMax>
__device__ __forceinline__ void fold_items(Fold<T, Count, IsMax>& fold, const T* items,
                                           std::int64_t stride, int first, int step, int end) {
  using Raw = std::conditional_t<Count == 1, T, uint4>;
  for (int item = first; item < end; item += depth * step) {
    Raw loaded[depth];
#pragma unroll
    for (int turn = 0; turn < depth; ++turn) {
      const int own = item + (turn * step);
      if (own < end) loaded[turn] = *reinterpret_cast<const Raw*>(items + (own * stride));
    }
    Fold<T, Count, IsMax> run;
#pragma unroll
    for (int turn = 0; turn < depth; ++turn) {
      if (item + (turn * step) < end) (IsLong ? run : fold).add(as_chunk<T>(loaded[turn]));
    }
    if constexpr (IsLong) fold.add_run(run);
  }
}

template <class T, bool IsMax>
__device__ __forceinline__ void store_result(const GlobalPooling& work, std::int64_t image,
                                             std::int64_t channel, Carrier<T> total) {
  const auto pixels = static_cast<Carrier<T>>(work.pixels);
  auto result = static_cast<T>(IsMax ? total : total / pixels);
  if (is_suspect<T, IsMax>(result)) {
    const T* const first = static_cast<const T*>(work.formula.data.a) +
                           (image * work.image_strides.a) + (channel * work.channel_strides.a);
    result = scaled_mean<T, std::int64_t>(first, {}, {}, {work.pixels, work.pixel_stride}, pixels);
  }
  static_cast<T*>(work.formula.data.out)[(image * work.image_strides.out) +
                                         (channel * work.channel_strides.out)] = result;
}

template <class T, bool IsMax>
__device__ __forceinline__ void store_part(const GlobalPooling& work, std::int64_t image,
                                           std::int64_t channel, int part, Carrier<T> total) {
  if (work.parts.value == 1) return store_result<T, IsMax>(work, image, channel, total);
  const std::int64_t window = (image * work.channels.value) + channel;
  static_cast<Carrier<T>*>(work.formula.workspace)[(window * work.parts.value) + part] = total;
}

template <class T, bool IsMax>
__device__ __forceinline__ Carrier<T> across_warp(Carrier<T> own, int least, int end) {
  for (int distance = least; distance < min(end, 32); distance *= 2) {
    own = Total<T, IsMax>::of(own, __shfl_xor_sync(~0U, own, distance));
  }
  return own;
}

__device__ __forceinline__ int pixels_of_part(const GlobalPooling& work, int part) {
  return static_cast<int>(min(work.pixels_per_part, work.pixels - (part * work.pixels_per_part)));
}

template <class T, bool IsMax, bool IsLong>
__global__ void __launch_bounds__(block_threads)
    along_planes(const __grid_constant__ GlobalPooling work) {
  using Real = Carrier<T>;
  constexpr int count = per_vector<T>;
  __shared__ Real of_warps[block_threads / 32];
  const int lanes = 1 << work.lanes_log;
  const int lane = threadIdx.x & (lanes - 1);
  std::int64_t image = first_of_grid() >> work.lanes_log;
  const int part = static_cast<int>(work.parts.take(image));
  const std::int64_t channel = work.channels.take(image);
  const int size = image < work.images ? pixels_of_part(work, part) : 0;
  const T* const pixels = static_cast<const T*>(work.formula.data.a) +
                          (image * work.image_strides.a) + (channel * work.channel_strides.a) +
                          (part * work.pixels_per_part);
  const Cut<T> cut{pixels, size, 0};

  wait_for_earlier_kernels();
  const T head = lane < cut.head ? pixels[lane] : T{};
  const T tail = cut.tail + lane < size ? pixels[cut.tail + lane] : T{};
  Fold<T, count, IsMax> fold;
  fold_items<IsLong>(fold, pixels + cut.head, count, lane, lanes, cut.vectors);
  Total<T, IsMax> total;
  if (lane < cut.head) total.add({static_cast<Real>(head)});
  if (cut.tail + lane < size) total.add({static_cast<Real>(tail)});
#pragma unroll
  for (const auto value : fold.held.values) total.add({static_cast<Real>(value)});
  Real own = across_warp<T, IsMax>(total.held.values[0], 1, lanes);
  if (lanes > 32) {
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    for (int warp = 1; warp < lanes / 32 && lane == 0; ++warp) {
      own = Total<T, IsMax>::of(own, of_warps[(threadIdx.x / 32) + warp]);
    }
  }
  if (lane == 0 && size > 0) store_part<T, IsMax>(work, image, channel, part, own);
}

/// At most a warp's lanes take channels, and the rest of the block takes other pixels.
template <class T, int Count, bool IsMax, bool IsLong>
__global__ void __launch_bounds__(block_threads)
    along_channels(const __grid_constant__ GlobalPooling work, const Divisor slices) {
  using Real = Carrier<T>;
  constexpr int warps = block_threads / 32;
  __shared__ Real of_warps[warps][32 * Count];
  const int lanes = 1 << work.lanes_log;
  const int lane = threadIdx.x & (lanes - 1);
  int image = blockIdx.x;
  const std::int64_t first_channel = std::int64_t{slices.take(image)} * lanes * Count;
  const int part = work.parts.take(image);
  const std::int64_t channel = first_channel + (lane * Count);
  const T* const pixels = static_cast<const T*>(work.formula.data.a) +
                          (image * work.image_strides.a) + (channel * work.channel_strides.a) +
                          (part * work.pixels_per_part * work.pixel_stride);

  wait_for_earlier_kernels();
  Fold<T, Count, IsMax> fold;
  fold_items<IsLong>(fold, pixels, work.pixel_stride, threadIdx.x >> work.lanes_log,
                     block_threads >> work.lanes_log,
                     channel < work.channels.value ? pixels_of_part(work, part) : 0);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const Real own = across_warp<T, IsMax>(static_cast<Real>(fold.held.values[i]), lanes, 32);
    if (threadIdx.x % 32 < lanes) of_warps[threadIdx.x / 32][(lane * Count) + i] = own;
  }
  __syncthreads();
  for (int own = threadIdx.x; own < lanes * Count && first_channel + own < work.channels.value;
       own += block_threads) {
    Total<T, IsMax> total;
#pragma unroll
    for (const auto& of_warp : of_warps) total.add({of_warp[own]});
    store_part<T, IsMax>(work, image, first_channel + own, part, total.held.values[0]);
  }
}

/// A warp a window.
template <class T, bool IsMax>
__global__ void __launch_bounds__(block_threads)
    join_parts(const __grid_constant__ GlobalPooling work) {
  std::int64_t image = first_of_grid() / 32;
  if (image >= work.images * work.channels.value) return;
  const int parts = static_cast<int>(work.parts.value);
  wait_for_earlier_kernels();
  Total<T, IsMax> total;
  fold_items<true>(total, static_cast<const Carrier<T>*>(work.formula.workspace) + (image * parts),
                   1, threadIdx.x % 32, 32, parts);
  const Carrier<T> all = across_warp<T, IsMax>(total.held.values[0], 1, 32);
  const std::int64_t channel = work.channels.take(image);
  if (threadIdx.x % 32 == 0) store_result<T, IsMax>(work, image, channel, all);
}

template <class T, bool IsMax>
cudaError_t then_join(cudaError_t status, const GlobalPooling& work, const Target& target,
                      cudaStream_t stream) {
  if (status != cudaSuccess || work.parts.value == 1) return status;
  return launch(join_parts<T, IsMax>, grid_for_threads(32 * work.images * work.channels.value), 0,
                target, stream, work);
}

/// Compensation costs registers, and so bandwidth. A 16-bit average of few items cannot show it.
template <class T, bool IsMax>
constexpr bool may_be_short = sizeof(T) == 2 && !IsMax;
constexpr std::int64_t most_short_items = 1024;

template <class T, bool IsMax>
cudaError_t launch_along_planes(const GlobalPooling& work, const Target& target,
                                cudaStream_t stream) {
  const std::int64_t teams = work.images * work.channels.value * work.parts.value;
  const bool is_long = work.pixels_per_part / (per_vector<T> << work.lanes_log) > most_short_items;
  const auto kernel =
      is_long ? along_planes<T, IsMax, true> : along_planes<T, IsMax, !may_be_short<T, IsMax>>;
  return then_join<T, IsMax>(
      launch(kernel, grid_for_threads(teams << work.lanes_log), 0, target, stream, work), work,
      target, stream);
}

template <class T, int Count, bool IsMax>
cudaError_t launch_along_channels(const GlobalPooling& work, const Target& target,
                                  cudaStream_t stream) {
  const Divisor slices{divide_up<std::int64_t>(work.channels.value, Count << work.lanes_log)};
  const bool is_long = work.pixels_per_part / (block_threads >> work.lanes_log) > most_short_items;
  const auto kernel = is_long ? along_channels<T, Count, IsMax, true>
                              : along_channels<T, Count, IsMax, !may_be_short<T, IsMax>>;
  return then_join<T, IsMax>(launch(kernel, grid_for(work.images * work.parts.value * slices.value),
                                    0, target, stream, work, slices),
                             work, target, stream);
}

}  // namespace

Launcher<GlobalPooling> global_plane_launcher(DType dtype, bool is_max) {
  return with_fold(dtype, is_max, [](auto element, auto max) -> Launcher<GlobalPooling> {
    return launch_along_planes<decltype(element), decltype(max)::value>;
  });
}

Launcher<GlobalPooling> global_channel_launcher(DType dtype, bool is_max, bool by_vectors) {
  return with_fold(dtype, is_max, [&](auto element, auto max) -> Launcher<GlobalPooling> {
    using T = decltype(element);
    constexpr bool takes_max = decltype(max)::value;
    return by_vectors ? launch_along_channels<T, per_vector<T>, takes_max>
                      : launch_along_channels<T, 1, takes_max>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
