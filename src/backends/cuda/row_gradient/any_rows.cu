// Softmax's gradient and cross-entropy with any strides, and the sums over the rows' losses.

#include "backends/cuda/row_gradient/strided_row.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The second pass reloads the row, from L1 or L2 if it fits.
template <class T, class Params>
__global__ void __launch_bounds__(block_threads) any_rows(const __grid_constant__ Params params) {
  const RowThreadMap map{params};
  const std::int64_t index = ((params.first_tile + blockIdx.x) * map.rows) + map.row;
  const bool exists = index < params.rows.count;
  const auto locate = [&] { return params.rows.offsets(exists ? index : 0); };
  const auto start = locate();
  const auto& steps = params.columns.dims[0].strides;
  const StridedRow<T, std::int64_t> place{
      {input_at<T>(params, start, 0), input_at<T>(params, start, 1)},
      {steps.x, steps.dout},
      static_cast<T*>(params.out) + start.out,
      steps.out};
  pdl_wait_and_trigger();
  GradientRow<T, Params, true> row{params, start, exists};
  place.template run<sizeof(T) == 8 ? 4 : 8>(row, params, locate, exists, map);
  if constexpr (is_loss<Params>) store_tile_totals(params, blockIdx.x, row.totals);
}

template <class T, class Params>
cudaError_t launch_any(const Params& params, const Target& target, cudaStream_t stream) {
  return launch(any_rows<T, Params>, static_cast<unsigned>(params.tiles), 0, target, stream,
                params);
}

/// The loads that a thread of loss_totals has in flight.
constexpr int totals_batch = 8;

/// This thread's part of the sum of `add(own, load(i))`, for i below `count`.
template <class Load, class Add>
__device__ __forceinline__ LossTotals totals_of(std::int64_t count, const Load& load,
                                                const Add& add) {
  LossTotals own{};
#pragma unroll 1
  for (std::int64_t at = global_thread_index(); at < count; at += totals_batch * grid_threads()) {
    decltype(load(at)) loaded[totals_batch];
#pragma unroll
    for (int i = 0; i < totals_batch; ++i)
      loaded[i] = load(min(at + (i * grid_threads()), count - 1));
#pragma unroll
    for (int i = 0; i < totals_batch; ++i) {
      if (at + (i * grid_threads()) < count) add(own, loaded[i]);
    }
  }
  return own;
}

/// The last block to finish adds up all the blocks' sums, in their order.
template <class T>
__global__ void __launch_bounds__(block_threads)
    loss_totals(const __grid_constant__ LossParams params) {
  using Real = Accumulator<T>;
  __shared__ LossTotals slots[2][block_threads / 32];
  const RowGroup<false> block{block_threads, 1};
  pdl_wait_and_trigger();
  LossTotals own;
  if (params.tile_totals != nullptr) {
    own = totals_of(
        params.tiles, [&](std::int64_t tile) { return params.tile_totals[tile]; },
        [](LossTotals& sum, const LossTotals& tile) { sum.add(tile); });
  } else {
    own = totals_of(
        params.rows.count,
        [&](std::int64_t row) {
          return params.targets.at_offset(params.rows.offsets(row).targets);
        },
        [&](LossTotals& sum, std::int64_t target) {
          if (checked_target(params, target) < 0) return;
          sum.weights += double{weight_of<T>(params, target)} * loss_scale;
        });
  }
  own = block.all_reduce(own, {}, slots[0]);
  if (gridDim.x > 1) {
    bool is_last = false;
    if (threadIdx.x == 0) {
      params.partials[blockIdx.x] = own;
      __threadfence();
      is_last = atomicInc(params.counter, gridDim.x - 1) == gridDim.x - 1;
      __threadfence();
    }
    if (!__syncthreads_or(is_last)) return;
    own = {};
    for (unsigned at = threadIdx.x; at < gridDim.x; at += block_threads) {
      own.add({__ldcg(&params.partials[at].losses), __ldcg(&params.partials[at].weights)});
    }
    own = block.all_reduce(own, {}, slots[1]);
  }
  if (threadIdx.x > 0) return;
  if (params.tile_totals == nullptr) {
    params.scratch->share = loss_scale / own.weights;
    return;
  }
  if (params.first_tile > 0) own.add(params.scratch->running);
  params.scratch->running = own;
  if (params.first_tile + params.tiles < params.all_tiles) return;
  store_loss<T>(params, 0,
                static_cast<Real>(own.losses / (params.is_mean ? own.weights : loss_scale)));
}

template <class T>
cudaError_t launch_totals(const LossParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t count = params.tile_totals != nullptr ? params.tiles : params.rows.count;
  const auto blocks = std::min<std::int64_t>(
      divide_up<std::int64_t>(count, totals_batch * block_threads), params.most_total_blocks);
  return launch(loss_totals<T>, static_cast<unsigned>(blocks), 0, target, stream, params);
}

}  // namespace

template <class Params>
Launcher<Params> any_gradient_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<Params> {
    return launch_any<decltype(element), Params>;
  });
}

template Launcher<SoftmaxGradientParams> any_gradient_launcher(DType);
template Launcher<LossParams> any_gradient_launcher(DType);

Launcher<LossParams> loss_totals_launcher(DType dtype) {
  return with_real_type(
      dtype, [](auto element) -> Launcher<LossParams> { return launch_totals<decltype(element)>; });
}

}  // namespace gemmet::detail::cuda::kernels
