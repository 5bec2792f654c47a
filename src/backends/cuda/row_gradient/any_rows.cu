// Softmax's gradient and cross-entropy with any strides, and the sums over the rows' losses.

#include "backends/cuda/norm/rows.cuh"
#include "backends/cuda/row_gradient/softmax_rows.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A tree reduction in shared memory, for a row whose threads are not neighbours.
template <class Sums>
__device__ __forceinline__ Sums reduce_interleaved(Sums own, const RowThreadMap& map, Sums* slots) {
  slots[threadIdx.x] = own;
  __syncthreads();
#pragma unroll 1
  for (int half = map.lanes / 2; half > 0; half /= 2) {
    if (map.lane < half) {
      own.add(slots[threadIdx.x + (half * map.step)]);
      slots[threadIdx.x] = own;
    }
    __syncthreads();
  }
  return slots[map.row];
}

/// The second pass reloads the row, from L1 or L2 if it fits.
template <class T, class Params>
__global__ void __launch_bounds__(block_threads) any_rows(const __grid_constant__ Params params) {
  using Row = GradientRow<T, Params, true>;
  using Real = Accumulator<T>;
  using Sums = typename Row::Sums;
  constexpr int inputs = Params::inputs;
  constexpr int batch = 4;
  __shared__ Sums slots[block_threads];
  const RowThreadMap map{params};
  const std::int64_t index = params.first_row + (std::int64_t{blockIdx.x} * map.rows) + map.row;
  pdl_wait_and_trigger();
  Row row{params, index, index < params.end_row};
  row.load_scalars(map.lane == 0);

  // From `column`, which it advances, up to `end`.
  const auto for_each_batch = [&](std::int64_t& column, std::int64_t end, const auto& use) {
    const auto take = [&](auto constant) {
      constexpr int size = decltype(constant)::value;
      Real values[inputs][size];
#pragma unroll
      for (int i = 0; i < inputs * size; ++i) {
        const std::int64_t at =
            (column + (i % size * map.lanes)) * Row::stride_of(params, i / size);
        values[i / size][i % size] = static_cast<Real>(row.inputs[i / size][at]);
      }
      use(values, column);
      column += size * map.lanes;
    };
#pragma unroll 1
    while (column + ((batch - 1) * map.lanes) < end) take(std::integral_constant<int, batch>{});
#pragma unroll 1
    while (column < end) take(std::integral_constant<int, 1>{});
  };

  // In blocks, so that a long row's sums do not drift.
  Sums sums = Sums::none();
  for (std::int64_t column = map.lane; row.needs_sums && column < row.length;) {
    Sums block = Sums::none();
    for_each_batch(
        column, min(row.length, column + (1024 * map.lanes)),
        [&](const auto& values, std::int64_t first) { row.add(block, values, first, map.lanes); });
    sums.add(block);
  }
  if (map.lanes > 1) {
    sums = params.is_column_major
               ? reduce_interleaved(sums, map, slots)
               : RowGroup<false>{map.lanes, 1}.all_reduce(sums, Sums::none(), slots);
  }
  row.finish(sums, map.lane == 0);
  if (row.gradient == nullptr) return;

  const std::int64_t stride = params.columns.dims[0].strides.out;
  std::int64_t column = map.lane;
  for_each_batch(column, row.has_gradient ? row.length : 0, [&](auto& values, std::int64_t first) {
    row.to_gradients(values, first, map.lanes);
#pragma unroll
    for (const Real value : values[0]) {
      row.gradient[first * stride] = static_cast<T>(value);
      first += map.lanes;
    }
  });
#pragma unroll 1
  for (; column < params.columns.count; column += map.lanes) row.gradient[column * stride] = T{};
}

template <class T, class Params>
cudaError_t launch_any(const Params& params, const Target& target, cudaStream_t stream) {
  return launch(any_rows<T, Params>,
                grid_for_threads((params.end_row - params.first_row) << params.row_threads_log), 0,
                target, stream, params);
}

struct Totals : LossTotals {
  __device__ __forceinline__ void add(const LossTotals& other) {
    losses += other.losses;
    weights += other.weights;
  }
};

/// The last block to finish adds up all the blocks' sums, in their order.
template <class T>
__global__ void __launch_bounds__(block_threads)
    loss_totals(const __grid_constant__ LossParams params) {
  using Real = Accumulator<T>;
  __shared__ Totals slots[2][block_threads / 32];
  const RowGroup<false> block{block_threads, 1};
  const auto* const losses = static_cast<const Real*>(params.row_losses);
  pdl_wait_and_trigger();
  Totals own{};
#pragma unroll 1
  for (std::int64_t at = global_thread_index(); at < params.end_row - params.first_row;
       at += grid_threads()) {
    const Real loss = losses != nullptr ? losses[at] : 0;
    const std::int64_t target =
        target_at(params, params.rows.offsets(params.first_row + at).targets);
    own.add({loss, target < 0 ? 0 : weight_of<T>(params, target)});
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
  if (losses == nullptr) {
    params.scratch->divisor = own;
    return;
  }
  if (params.first_row > 0) own.add(params.scratch->running);
  params.scratch->running = own;
  if (params.end_row < params.rows.count) return;
  store_loss<T>(params, 0,
                static_cast<Real>(params.is_mean ? own.losses / own.weights : own.losses));
}

template <class T>
cudaError_t launch_totals(const LossParams& params, const Target& target, cudaStream_t stream) {
  return launch(loss_totals<T>, params.total_blocks, 0, target, stream, params);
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
