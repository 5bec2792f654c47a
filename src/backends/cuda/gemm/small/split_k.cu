// A small out with a long k, such as a^T b of two tall, skinny matrices. Each block streams its
// steps of k through two stages of shared memory, and keeps its sums in registers. A second kernel
// adds up the blocks' partial sums, always in the same order, and applies the epilogue.

#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/gemm/small/boxes.cuh"
#include "backends/cuda/gemm/small/launch.cuh"
#include "backends/cuda/gemm/small/tiles.cuh"

namespace gemmet::detail::cuda::kernels::small {
namespace {

/// Leaves each slice's sums in shared memory, as [slices, m, n].
template <class T>
struct SumSteps {
  template <class Tile>
  __device__ __forceinline__ static void with(const SplitKParams& params, int item, int split) {
    const Product& product = params.product;
    const int splits = static_cast<int>(product.splits.value);
    const auto [own_slice, tile_m, tile_n] = place_of_tile(
        product, Tile::lanes == 1 ? static_cast<int>(threadIdx.x) : uniform_warp_index());
    // Spare threads repeat the last slice, which keeps the loops uniform.
    const int slice = min(own_slice, params.slices - 1);
    Tile tile{product, tile_m, tile_n};
    const Offsets first = origin_of(product, item);

    pdl_wait_and_trigger();
    // Each turn loads the next step and multiplies this one, so the first turn only loads.
    int stage = 0;
#pragma unroll 1
    for (int step = split - splits; step < product.steps; step += splits) {
      cp_async_wait_all();
      __syncthreads();
      const int other = params.stage_bytes - stage;
      if (const int next = step + splits; next < product.steps) {
        const Offsets at = advanced(first, product.step_strides, next);
        load_box<T>(product.a_box, next == product.steps - 1, product.a, at.a, other);
        load_box<T>(product.b_box, next == product.steps - 1, product.b, at.b, other);
      }
      if (step >= 0) {
        const Offsets at = advanced(first, product.step_strides, step);
        tile.accumulate(loaded_box<T>(product.a_box, product.a, at.a, stage),
                        loaded_box<T>(product.b_box, product.b, at.b, stage),
                        step == product.steps - 1 ? params.last_k : product.k, slice,
                        params.slices);
      }
      stage = other;
    }
    __syncthreads();
    if (slice == own_slice) {
      constexpr int bytes = sizeof(Accumulator<T>);
      tile.store(shared_base() + (slice * product.m * product.n * bytes), product.n * bytes, bytes);
    }
  }
};

template <class T>
__global__ void __launch_bounds__(threads, blocks_per_sm(sizeof(T)))
    small_split_k(const __grid_constant__ SplitKParams params) {
  using Sum = Accumulator<T>;
  const Product& product = params.product;
  int item = blockIdx.x;
  const int split = product.splits.divmod(item);
  with_tile<T, SumSteps<T>>(product.tile, params, item, split);
  __syncthreads();

  const int size = product.m * product.n;
  Sum* const partials = static_cast<Sum*>(params.partials) + (split * params.outputs.count) +
                        (std::int64_t{item} * size);
  for (int output = threadIdx.x; output < size; output += threads) {
    Sum sum{};
#pragma unroll 4
    for (int slice = 0; slice < params.slices; ++slice) {
      sum += (&shared_at<Sum>(shared_base()))[(slice * size) + output];
    }
    partials[output] = sum;
  }
}

template <class Out>
__global__ void __launch_bounds__(block_threads)
    add_partials(const __grid_constant__ SplitKParams params) {
  using Sum = Accumulator<Out>;
  __shared__ Sum lane_sums[block_threads];
  const int width_log = block_threads_log - params.lanes_log;
  const int lanes = 1 << params.lanes_log;
  const int lane = threadIdx.x >> width_log;
  const std::int64_t output =
      (std::int64_t{blockIdx.x} << width_log) + (threadIdx.x & ((1 << width_log) - 1));
  const std::int64_t outputs = params.outputs.count;
  const int splits = output < outputs ? static_cast<int>(params.product.splits.value) : 0;
  const Addends<std::int64_t> at = params.outputs.offsets(output);

  pdl_wait_and_trigger();
  Sum sums[1] = {};
#pragma unroll 8
  for (int split = lane; split < splits; split += lanes) {
    sums[0] += static_cast<const Sum*>(params.partials)[(split * outputs) + output];
  }
  lane_sums[threadIdx.x] = sums[0];
  __syncthreads();
  if (lane != 0 || output >= outputs) return;
#pragma unroll 4
  for (int other = 1; other < lanes; ++other) {
    sums[0] += lane_sums[threadIdx.x + (other << width_log)];
  }
  apply_epilogue(params.epilogue, sums, [&](auto select) {
    return Chunk<Out, 1>{{static_cast<const Out*>(select(params.epilogue.data))[select(at)]}};
  });
  static_cast<Out*>(params.epilogue.data.out)[at.out] = static_cast<Out>(sums[0]);
}

struct SplitKDispatch {
  template <class Input, class Out>
  static Launcher<SplitKParams> of() {
    if (!allow_shared_memory(small_split_k<Input>, max_shared_bytes)) return nullptr;
    return [](const SplitKParams& params, const Target& target, cudaStream_t stream) {
      const cudaError_t status = launch_product(small_split_k<Input>, params, target, stream);
      if (status != cudaSuccess) return status;
      return launch(add_partials<Out>, grid_for_threads(params.outputs.count << params.lanes_log),
                    0, target, stream, params);
    };
  }
};

}  // namespace

Launcher<SplitKParams> split_k_launcher(DType input, DType out) {
  return with_types<SplitKDispatch>(input, out);
}

}  // namespace gemmet::detail::cuda::kernels::small
