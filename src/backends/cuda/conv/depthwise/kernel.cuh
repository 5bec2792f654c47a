#pragma once

// A depthwise convolution with its whole epilogue. Both layouts share the sums, and differ in how a
// tile enters and leaves shared memory. Each dtype is compiled in a file of its own.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/conv/depthwise/stores.cuh"
#include "backends/cuda/conv/depthwise/taps.cuh"

namespace gemmet::detail::cuda::kernels::depthwise {

/// Neighbouring threads take what is neighbouring in out.
template <bool IsPlanar, int Run>
__device__ __forceinline__ Item item_at(const Params& params, int index) {
  const int inner = (IsPlanar ? params.runs : params.quads).divmod(index);
  const int row = params.tile_rows.divmod(index);
  return IsPlanar ? Item{index, row, inner * Run} : Item{inner, row, index * Run};
}

template <class T, bool IsPlanar, int Run>
__global__ void __launch_bounds__(block_threads, resident_threads / block_threads)
    depthwise_conv(const __grid_constant__ Params params) {
  uint4* const shared = dynamic_shared<uint4>();
  auto* const filters = reinterpret_cast<Quad<float>*>(shared);
  auto* const patch =
      reinterpret_cast<Quad<T>*>(reinterpret_cast<char*>(shared) + params.patch_offset);
  T* const staged = reinterpret_cast<T*>(reinterpret_cast<char*>(shared) + params.staging.offset);
  const Tile tile(params, blockIdx.x);
  if (IsPlanar || params.copy.bytes == 0) {
    clear_patch(params, patch);
    __syncthreads();
  }
  load_tile<IsPlanar>(params, tile, filters, patch);
  __syncthreads();
  prefetch_share(params, blockIdx.x + params.prefetch.blocks_ahead);

  const int quad_pitch = IsPlanar ? params.quad_pitch : 1;
  const int column_pitch = IsPlanar ? 1 : params.columns.pitch;
#pragma unroll 1
  for (int index = threadIdx.x; index < params.items; index += params.threads) {
    const Item item = item_at<IsPlanar, Run>(params, index);
    if (item.row >= tile.rows.outputs || item.column >= tile.columns.outputs ||
        tile.channel + channel_of(params, item.quad_index, 0) >= params.channels) {
      continue;
    }
    const Quad<float>* const filter = filters + (item.quad_index * params.filter_pitch);
    const Quad<T>* const inputs = patch + ((item.quad_index * quad_pitch) +
                                           (item.row * params.rows.stride * params.rows.pitch) +
                                           (item.column * params.columns.stride * column_pitch));
    float accumulators[Run * quad] = {};
    add_filter(params, accumulators, filter, inputs, column_pitch);
    if (params.has_epilogue) finish<T, IsPlanar>(params, tile, item, filter, accumulators);
    const auto results = narrowed<T>(accumulators);
    if constexpr (IsPlanar) {
      stage_item(params, tile, item, results, staged);
    } else if (params.store_width == quad) {
      store_item<quad>(params, tile, item, results);
    } else if (params.store_width == 2) {
      store_item<2>(params, tile, item, results);
    } else {
      stage_pixels(params, item, results, staged);
    }
  }

  if constexpr (IsPlanar) {
    __syncthreads();
    if (params.staging.joins_planes) return store_planes(params, tile, staged);
    switch (params.store_width) {
      case 1: return store_staged<1>(params, tile, staged);
      case 2: return store_staged<2>(params, tile, staged);
      case 4: return store_staged<4>(params, tile, staged);
      default: return store_staged<per_vector<T>>(params, tile, staged);
    }
  } else if (params.store_width == 1) {
    __syncthreads();
    store_pixels(params, tile, staged);
  }
}

template <class T, bool IsPlanar, int Run>
Launcher<Params> launcher_of() {
  if (!allow_shared_memory(depthwise_conv<T, IsPlanar, Run>, most_shared_bytes)) return nullptr;
  return [](const Params& params, const Target& target, cudaStream_t stream) {
    return launch_clusters(depthwise_conv<T, IsPlanar, Run>, params.blocks, params.threads, 1,
                           params.shared_bytes, target, stream, params);
  };
}

template <class T, bool IsPlanar, int... Runs>
Launcher<Params> launcher_among(std::integer_sequence<int, Runs...> /*runs*/, int run) {
  Launcher<Params> found = nullptr;
  ((found = run == Runs ? launcher_of<T, IsPlanar, Runs>() : found), ...);
  return found;
}

template <class T>
Launcher<Params> launcher_for(bool is_planar, int run) {
  return is_planar ? launcher_among<T, true>(PlanarRuns{}, run)
                   : launcher_among<T, false>(ChannelsLastRuns{}, run);
}

}  // namespace gemmet::detail::cuda::kernels::depthwise
