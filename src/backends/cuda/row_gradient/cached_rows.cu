// Softmax's gradient and cross-entropy on contiguous rows, which are read from global memory once.
// Each thread caches its vectors in shared memory by cp.async, so they cost no registers and are
// all in flight at once. A cluster holds a language model's row of logits.

#include "backends/cuda/row_gradient/softmax_rows.cuh"
#include "backends/cuda/row_gradient/widen.cuh"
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
__device__ __forceinline__ void store_zeros(T* row, int size, int thread, int threads) {
  const Peeled<T> peeled{row, size, 0};
  for_each_end(peeled, size, thread, threads, [&](int column) { row[column] = T{}; });
  auto* const vectors = reinterpret_cast<uint4*>(row + peeled.head);
#pragma unroll 1
  for (int vector = thread; vector < peeled.vectors; vector += threads) vectors[vector] = {};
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
  const RowGroup<false> group{1 << params.row_threads_log, params.blocks_per_row};
  const int threads = group.blocks * group.threads;
  const int thread = (group.block * block_threads) + group.thread;
  const int index = static_cast<int>(params.first_row) +
                    (group.cluster << (block_threads_log - params.row_threads_log)) + group.index;

  pdl_wait_and_trigger();
  Row row{params, index, index < params.end_row};
  const int length = row.length;
  // The row is peeled to the gradient's alignment. A margin keeps unaligned loads inside it.
  const Peeled<T> peeled{row.gradient != nullptr ? row.gradient : row.inputs[0], length,
                         params.is_unaligned ? count : 0};
  const int cached_end = min(peeled.vectors, params.cached_vectors * threads);
#pragma unroll
  for (int input = 0; input < inputs; ++input) {
    const T* const body = row.inputs[input] + peeled.head;
    uint4* slot = cache + (input * block_threads);
    if (reinterpret_cast<std::uintptr_t>(body) % 16 == 0) {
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
      for (int input = 0; input < inputs; ++input) values[input][0] = row.inputs[input][column];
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
        widen_all(load_unaligned<count>(row.inputs[input] + column), values[input]);
      }
      use(values, column);
    }
  };

  row.load_scalars(thread == 0);
  Sums sums = Sums::none();
  const auto add = [&](const auto& values, int column) { row.add(sums, values, column, 1); };
  if (row.needs_sums) for_each_scalar(add);
  cp_async_wait_all();
  if (row.needs_sums) for_each_vector(add);
  group.wait_for_cluster();
  row.finish(group.all_reduce(sums, Sums::none(), slots), thread == 0);
  if (row.gradient == nullptr) return;

  if (row.has_gradient) {
    for_each_vector([&](auto& values, int column) {
      row.to_gradients(values, column, 1);
      *reinterpret_cast<Vector*>(row.gradient + column) = narrowed<T>(values[0]);
    });
    for_each_scalar([&](auto& values, int column) {
      row.to_gradients(values, column, 1);
      row.gradient[column] = static_cast<T>(values[0][0]);
    });
  }
  const int written = row.has_gradient ? length : 0;
  const int size = static_cast<int>(params.columns.count);
  if (written < size) store_zeros(row.gradient + written, size - written, thread, threads);
}

constexpr int shared_bytes_for(int vectors) { return vectors * block_threads * 16; }

template <class T, class Params>
cudaError_t launch_cached(const Params& params, const Target& target, cudaStream_t stream) {
  const std::int64_t rows = block_threads >> params.row_threads_log;
  const std::int64_t blocks =
      divide_up(params.end_row - params.first_row, rows) * params.blocks_per_row;
  return launch_clusters(
      cached_rows<T, Params>, static_cast<unsigned>(blocks), block_threads, params.blocks_per_row,
      shared_bytes_for(Params::inputs * params.cached_vectors), target, stream, params);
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

template Launcher<SoftmaxGradientParams> cached_gradient_launcher(DType);
template Launcher<LossParams> cached_gradient_launcher(DType);

}  // namespace gemmet::detail::cuda::kernels
