// How a scatter finds the last of equal indices.

#include "backends/cuda/indexing/units.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

enum class WinnersPass { clear, claim, raise };

/// `claim` leaves any one of an index's positions, so the table needs no clearing. `raise` then
/// takes atomics only for those that come after it.
__global__ void __launch_bounds__(block_threads)
    winners_kernel(const __grid_constant__ MatrixParams params, WinnersPass pass) {
  pdl_wait_and_trigger();
  const std::int64_t thread = global_thread_index();
  if (pass == WinnersPass::clear) {
    if (thread < params.bound) params.winners[thread] = -1;
    return;
  }
  if (thread >= params.positions.count) return;
  // Later positions go first in the second pass, so that the earlier ones find nothing to do.
  const auto position =
      static_cast<int>(pass == WinnersPass::claim ? thread : params.positions.count - 1 - thread);
  const std::int64_t index = scatter_index(params, position);
  if (index < 0) return;
  if (pass == WinnersPass::claim) {
    params.winners[index] = position;
  } else if (__ldcg(params.winners + index) < position) {
    atomicMax(params.winners + index, position);
  }
}

/// A block's tile of the matrix: up to a warp's worth of positions, by as many columns as fill it.
struct ScatterBatch {
  std::int64_t begin;
  std::int64_t end;
  int positions_log;
  int columns_log;
  Divisor position_tiles;
};

constexpr int batch_per_thread = move_block_units / block_threads;

/// The `count` indices from a tile's first position to the end of its batch: this thread's share of
/// those from `base` on.
struct LaterIndices {
  __device__ __forceinline__ LaterIndices(const MatrixParams& params, std::int64_t first, int base,
                                          int count) {
    std::int64_t offsets[batch_per_thread];
#pragma unroll
    for (int i = 0; i < batch_per_thread; ++i) {
      places[i] = min(base + (i * block_threads) + static_cast<int>(threadIdx.x), count - 1);
      offsets[i] = params.positions.offsets(first + places[i]).indices;
    }
    load_indices(params.indices, offsets, indices);
  }

  /// A bit for each of the tile's positions that one of these overrides.
  __device__ __forceinline__ unsigned overridden(const std::int64_t* own, int positions) const {
    unsigned found = 0;
#pragma unroll 4
    for (int at = 0; at < positions; ++at) {
#pragma unroll
      for (int i = 0; i < batch_per_thread; ++i) {
        if (at < places[i] && own[at] == indices[i]) found |= 1U << at;
      }
    }
    return found;
  }

  /// Counted from the tile's first.
  int places[batch_per_thread];
  std::int64_t indices[batch_per_thread];
};

template <class Unit>
__global__ void __launch_bounds__(block_threads)
    batched_scatter_kernel(const __grid_constant__ MatrixParams params, const ScatterBatch batch) {
  __shared__ std::int64_t own[32];
  __shared__ unsigned lost;
  int tile = blockIdx.x;
  const std::int64_t first =
      batch.begin + (batch.position_tiles.divmod(tile) << batch.positions_log);
  const int positions = 1 << batch.positions_log;
  int rows[batch_per_thread];
  SlicePlace<std::int64_t> places[batch_per_thread];
#pragma unroll
  for (int i = 0; i < batch_per_thread; ++i) {
    const int item = (i * block_threads) + threadIdx.x;
    const int columns = 1 << batch.columns_log;
    const int row = params.positions_are_inner ? item & (positions - 1) : item >> batch.columns_log;
    const int within =
        params.positions_are_inner ? item >> batch.positions_log : item & (columns - 1);
    const std::int64_t column = (std::int64_t{tile} << batch.columns_log) + within;
    const bool exists = first + row < batch.end && column < params.columns.count;
    rows[i] = exists ? row : -1;
    if (!exists) continue;
    places[i] = params.columns.offsets(column);
    places[i].slices += params.positions.offsets(first + row).slices;
  }
  pdl_wait_and_trigger();

  Unit values[batch_per_thread];
#pragma unroll
  for (int i = 0; i < batch_per_thread; ++i) {
    if (rows[i] >= 0) values[i] = static_cast<const Unit*>(params.slices)[places[i].slices];
  }
  // The first of the later indices are the tile's own.
  const auto left = static_cast<int>(batch.end - first);
  const LaterIndices later{params, first, 0, left};
  if (threadIdx.x < positions) {
    const std::int64_t index = later.indices[0];
    if (index >= params.bound) params.fault.report(BadIndex::scatter);
    own[threadIdx.x] = index < params.bound ? index : -1;
  }
  if (threadIdx.x == 0) lost = 0;
  __syncthreads();
  unsigned found = later.overridden(own, positions);
  for (int base = move_block_units; base < left; base += move_block_units) {
    found |= LaterIndices{params, first, base, left}.overridden(own, positions);
  }
  if (found != 0) atomicOr(&lost, found);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < batch_per_thread; ++i) {
    if (rows[i] < 0 || own[rows[i]] < 0 || (lost >> rows[i] & 1U) != 0) continue;
    static_cast<Unit*>(params.table)[places[i].table + (own[rows[i]] * params.axis_stride)] =
        with_signs(values[i], params);
  }
}

/// The stream orders the batches, so a later one overwrites an earlier.
template <class Unit>
cudaError_t launch_batches(const MatrixParams& params, const Target& target, cudaStream_t stream) {
  constexpr int tile_log = block_threads_log + 2;
  static_assert(1 << tile_log == move_block_units);
  ScatterBatch batch{0, 0, 5, tile_log - 5, {}};
  while (!params.positions_are_inner && batch.positions_log > 0 &&
         std::int64_t{1} << batch.columns_log < params.columns.count) {
    --batch.positions_log;
    ++batch.columns_log;
  }
  const std::int64_t column_tiles = ((params.columns.count - 1) >> batch.columns_log) + 1;
  cudaError_t status = cudaSuccess;
  for (; status == cudaSuccess && batch.begin < params.positions.count; batch.begin = batch.end) {
    batch.end = std::min(batch.begin + scatter_batch, params.positions.count);
    batch.position_tiles = Divisor{((batch.end - batch.begin - 1) >> batch.positions_log) + 1};
    status =
        launch(batched_scatter_kernel<Unit>, grid_for(batch.position_tiles.value * column_tiles), 0,
               target, stream, params, batch);
  }
  return status;
}

}  // namespace

cudaError_t find_winners(const MatrixParams& params, bool clears, const Target& target,
                         cudaStream_t stream) {
  const unsigned grid = grid_for_threads(params.positions.count);
  const cudaError_t status =
      launch(winners_kernel, clears ? grid_for_threads(params.bound) : grid, 0, target, stream,
             params, clears ? WinnersPass::clear : WinnersPass::claim);
  if (status != cudaSuccess) return status;
  return launch(winners_kernel, grid, 0, target, stream, params, WinnersPass::raise);
}

Launcher<MatrixParams> batched_scatter_launcher(int unit_bytes) {
  return with_unit(unit_bytes, [](auto unit) -> Launcher<MatrixParams> {
    return launch_batches<decltype(unit)>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
