// Softmax's gradient and cross-entropy on contiguous rows, which are read from global memory once.
// Each thread caches its vectors in shared memory by cp.async, so they cost no registers and are
// all in flight at once. A cluster holds a language model's row of logits. Longer rows are split
// among any number of blocks, which meet in the workspace, and are then read twice.

#include "backends/cuda/norm/widen.cuh"
#include "backends/cuda/row_gradient/softmax_rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Calls `use(column)` for this thread's share of the scalars at both ends of a row.
template <class T, class Use>
__device__ __forceinline__ void for_each_end(const Peeled<T>& peeled, int size, int thread,
                                             int threads, const Use& use) {
#pragma unroll 1
  for (int at = thread; at < peeled.head + size - peeled.tail; at += threads) {
    use(at < peeled.head ? at : at - peeled.head + peeled.tail);
  }
}

template <class T>
__device__ __forceinline__ void store_copies(T* row, int size, T value, int thread, int threads) {
  const Peeled<T> peeled{row, size, 0};
  for_each_end(peeled, size, thread, threads, [&](int column) { row[column] = value; });
  Chunk<T, per_vector<T>> chunk;
#pragma unroll
  for (T& element : chunk.values) element = value;
  auto* const vectors = reinterpret_cast<Chunk<T, per_vector<T>>*>(row + peeled.head);
#pragma unroll 1
  for (int vector = thread; vector < peeled.vectors; vector += threads) vectors[vector] = chunk;
}

template <class T, class Params>
__global__ void __launch_bounds__(block_threads, Params::inputs == 1 ? 4 : 5)
    cached_rows(const __grid_constant__ Params params) {
  using Row = GradientRow<T, Params, false>;
  using Sums = typename Row::Sums;
  constexpr int inputs = Params::inputs;
  constexpr int count = per_vector<T>;
  using Vector = Chunk<T, count>;
  __shared__ Sums slots[most_blocks_per_row * block_threads / 32];
  uint4* const cache = dynamic_shared<uint4>() + threadIdx.x;
  const SplitStep step = params.step;
  const RowGroup<false> group{1 << params.row_threads_log,
                              step == SplitStep::whole ? params.blocks_per_row : 1};
  const int blocks = step == SplitStep::merge ? 1 : params.blocks_per_row;
  // The rows that were reduced last are the likeliest to be in the L2 cache.
  const unsigned place = step == SplitStep::write ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const int tile = blocks == 1 ? place : place / blocks;
  const int block = place - (tile * blocks);
  const int threads = blocks * group.threads;
  const int thread = (block * block_threads) + group.thread;
  const int index = ((static_cast<int>(params.first_tile) + tile)
                     << (block_threads_log - params.row_threads_log)) +
                    group.index;
  const bool exists = index < params.rows.count;
  const bool is_leading = step == SplitStep::whole || step == SplitStep::merge;
  const bool is_leader = exists && is_leading && thread == 0;
  const auto locate = [&] { return params.rows.offsets(exists ? index : 0); };
  const auto start = locate();
  const T* const rows[2] = {input_at<T>(params, start, 0), input_at<T>(params, start, inputs - 1)};
  T* const gradient =
      exists && params.out != nullptr ? static_cast<T*>(params.out) + start.out : nullptr;

  pdl_wait_and_trigger();
  Row row{params, start, exists};
  const bool reads = step != SplitStep::merge && (step != SplitStep::reduce || row.needs_sums);
  const int length = reads ? row.length : 0;
  // The row is peeled to the gradient's alignment. A margin keeps unaligned loads inside it.
  const Peeled<T> peeled{gradient != nullptr ? gradient : rows[0], length,
                         params.is_unaligned ? count : 0};
  const int cached_end = min(peeled.vectors, params.cached_vectors * threads);
#pragma unroll
  for (int input = 0; input < inputs; ++input) {
    const T* const body = rows[input] + peeled.head;
    uint4* slot = cache + (input * block_threads);
    // cp.async bypasses the L1 cache, and a broadcast row would crowd one slice of the L2.
    const bool is_broadcast =
        input == 1 && params.rows.rank > 0 && params.rows.dims[0].strides.dout == 0;
    if (reinterpret_cast<std::uintptr_t>(body) % 16 == 0 && !is_broadcast) {
#pragma unroll 1
      for (int vector = thread; vector < cached_end;
           vector += threads, slot += inputs * block_threads) {
        cp_async_16(slot, body + (vector * count));
      }
    } else {
#pragma unroll 2
      for (int vector = thread; vector < cached_end;
           vector += threads, slot += inputs * block_threads) {
        *reinterpret_cast<Vector*>(slot) = load_unaligned<count>(body + (vector * count));
      }
    }
  }

  const auto for_each_scalar = [&](const auto& use) {
    for_each_end(peeled, length, thread, threads, [&](int column) {
      float values[inputs][1];
#pragma unroll
      for (int input = 0; input < inputs; ++input) values[input][0] = rows[input][column];
      use(values, column);
    });
  };
  // First the cached vectors, then the rest of a longer row, from global memory.
  const auto for_each_vector = [&](const auto& use) {
    float values[inputs][count];
    const uint4* slot = cache;
    int vector = thread;
#pragma unroll 1
    for (; vector < cached_end; vector += threads, slot += inputs * block_threads) {
#pragma unroll
      for (int input = 0; input < inputs; ++input) {
        widen_all(as_chunk<T>(slot[input * block_threads]), values[input]);
      }
      use(values, peeled.head + (vector * count));
    }
#pragma unroll 1
    for (; vector < peeled.vectors; vector += threads) {
      const int column = peeled.head + (vector * count);
#pragma unroll
      for (int input = 0; input < inputs; ++input) {
        widen_all(load_unaligned<count>(rows[input] + column), values[input]);
      }
      use(values, column);
    }
  };

  row.load_scalars(locate, is_leader, rows[0], 1);
  Sums sums = Sums::none();
  const auto add = [&](const auto& values, int column) { row.add(sums, values, column, 1); };
  const auto split_sums = [&](int of_block) -> Sums& {
    static_assert(sizeof(Sums) <= split_sums_bytes);
    return static_cast<Sums*>(params.split_sums)[(tile * params.blocks_per_row) + of_block];
  };
  if (step == SplitStep::write) {
    sums = split_sums(0);
    cp_async_wait_all();
  } else {
    if (row.needs_sums) for_each_scalar(add);
    cp_async_wait_all();
    if (row.needs_sums) for_each_vector(add);
#pragma unroll 1
    for (int at = thread; step == SplitStep::merge && at < params.blocks_per_row; at += threads) {
      sums.add(split_sums(at));
    }
    group.wait_for_cluster();
    sums = group.all_reduce(sums, Sums::none(), slots);
    if (step != SplitStep::whole && threadIdx.x == 0) split_sums(block) = sums;
    if (step == SplitStep::reduce) return;
  }
  row.finish(locate, sums, is_leader);
  if constexpr (is_loss<Params>) {
    if (is_leading && block == 0) store_tile_totals(params, tile, row.totals);
  }
  if (gradient == nullptr || step == SplitStep::merge) return;

  if (row.has_gradient) {
    for_each_vector([&](auto& values, int column) {
      row.to_gradients(values, column, 1);
      *reinterpret_cast<Vector*>(gradient + column) = narrowed<T>(values[0]);
    });
    for_each_scalar([&](auto& values, int column) {
      row.to_gradients(values, column, 1);
      gradient[column] = static_cast<T>(values[0][0]);
    });
  }
  const int written = row.has_gradient ? length : 0;
  const int size = static_cast<int>(params.columns.count);
  if (written < size)
    store_copies(gradient + written, size - written, row.filler(), thread, threads);
}

constexpr int shared_bytes_for(int vectors) { return vectors * block_threads * 16; }

template <class T, class Params>
cudaError_t launch_cached(const Params& params, const Target& target, cudaStream_t stream) {
  Params own = params;
  const auto launch_step = [&](SplitStep step) {
    own.step = step;
    const int blocks = step == SplitStep::merge ? 1 : params.blocks_per_row;
    return launch_clusters(cached_rows<T, Params>, static_cast<unsigned>(params.tiles * blocks),
                           block_threads, step == SplitStep::whole ? blocks : 1,
                           shared_bytes_for(Params::inputs * params.cached_vectors), target, stream,
                           own);
  };
  if (params.step == SplitStep::whole) return launch_step(SplitStep::whole);
  cudaError_t status = launch_step(SplitStep::reduce);
  if (status == cudaSuccess) status = launch_step(SplitStep::merge);
  return status == cudaSuccess && params.out != nullptr ? launch_step(SplitStep::write) : status;
}

}  // namespace

template <class Params>
Launcher<Params> cached_gradient_launcher(DType dtype) {
  return with_real_type(dtype, [](auto element) -> Launcher<Params> {
    using T = decltype(element);
    if constexpr (sizeof(T) < 8) {
      if (allow_shared_memory(cached_rows<T, Params>, shared_bytes_for(most_cached_vectors))) {
        return launch_cached<T, Params>;
      }
    }
    return nullptr;
  });
}

template Launcher<SplitSoftmaxParams> cached_gradient_launcher(DType);
template Launcher<SoftmaxGradientParams> cached_gradient_launcher(DType);
template Launcher<LossParams> cached_gradient_launcher(DType);

}  // namespace gemmet::detail::cuda::kernels
