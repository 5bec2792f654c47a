// Softmax and the row norms on contiguous rows, which are read from global memory once. A group of
// threads takes a row: part of a warp, some warps, or a thread-block cluster. Each thread caches
// its vectors in shared memory by cp.async, so they cost no registers and are all in flight at
// once.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/norm/row_groups.cuh"
#include "backends/cuda/norm/weights.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Fills `size` elements, as thread number `thread` of `threads`.
template <class T>
__device__ __forceinline__ void fill_row(T* row, int size, T value, int thread, int threads) {
  const Peeled<T> peeled{row, size, 0};
  if (thread < peeled.head) row[thread] = value;
  if (peeled.tail + thread < size) row[peeled.tail + thread] = value;
  Chunk<T, per_vector<T>> chunk;
#pragma unroll
  for (T& element : chunk.values) element = value;
  auto* const vectors = reinterpret_cast<Chunk<T, per_vector<T>>*>(row + peeled.head);
  for (int vector = thread; vector < peeled.vectors; vector += threads) vectors[vector] = chunk;
}

template <class T, class Row, class Params>
__global__ void __launch_bounds__(block_threads)
    contiguous_rows(const __grid_constant__ Params params, const Divisor blocks_per_row) {
  using Real = Accumulator<T>;
  using Offsets = typename Params::Offsets;
  constexpr int count = per_vector<T>;
  using Values = Chunk<T, count>;
  Values* const cache = dynamic_shared<Values>() + threadIdx.x;
#if __CUDA_ARCH__ >= 900
  if (params.blocks_per_row > 1) __cluster_barrier_arrive_relaxed();
#endif

  int cluster = blockIdx.x;
  const int block_in_row = blocks_per_row.divmod(cluster);
  // The row's threads, and this one's index among them.
  const int threads = params.blocks_per_row << params.row_threads_log;
  const int thread =
      (block_in_row * block_threads) + (threadIdx.x & ((1 << params.row_threads_log) - 1));
  const std::int64_t row_index =
      ((std::int64_t{cluster} * block_threads) + threadIdx.x) >> params.row_threads_log;
  const bool exists = row_index < params.rows.count;
  const Offsets start = params.rows.offsets(exists ? row_index : 0);
  const T* const x = static_cast<const T*>(params.x) + start.x;
  T* const out = static_cast<T*>(params.out) + start.out;

  pdl_wait_and_trigger();
  const int length = exists ? static_cast<int>(row_length(params, start)) : 0;
  // The row is peeled to out's alignment. A margin keeps other operands' unaligned loads inside it.
  const Peeled<T> peeled{out, length, params.is_unaligned ? count : 0};
  const T* const body = x + peeled.head;
  const int cached_end = min(peeled.vectors, params.cached_vectors * threads);
  if (reinterpret_cast<std::uintptr_t>(body) % 16 == 0) {
    Values* slot = cache;
    for (int vector = thread; vector < cached_end; vector += threads, slot += block_threads) {
      cp_async_16(slot, body + (vector * count));
    }
  } else {
    Values* slot = cache;
#pragma unroll 2
    for (int vector = thread; vector < cached_end; vector += threads, slot += block_threads) {
      *slot = load_unaligned<count>(body + (vector * count));
    }
  }
  const bool has_head = thread < peeled.head;
  const bool has_tail = peeled.tail + thread < length;
  const T head = has_head ? x[thread] : T{};
  const T tail = has_tail ? x[peeled.tail + thread] : T{};
  Row row = begin_row<Row>(params, x, exists);
  cp_async_wait_all();

  // First the cached vectors, then the rest of a longer row, from global memory.
  const auto for_each_vector = [&](const auto& use_cached, const auto& use_reloaded) {
    const Values* slot = cache;
    int vector = thread;
#pragma unroll 1
    for (; vector < cached_end; vector += threads, slot += block_threads) {
      use_cached(Values{*slot}, vector);
    }
#pragma unroll 1
    for (; vector < peeled.vectors; vector += threads) {
      use_reloaded(load_unaligned<count>(body + (vector * count)), vector);
    }
  };
  const auto reduce = [&](auto which) {
    constexpr bool is_max_pass = decltype(which)::value;
    const auto add = [&](const Values& chunk, RowPartial<Real>& to) {
#pragma unroll
      for (const T value : chunk.values) accumulate<is_max_pass>(row, static_cast<Real>(value), to);
    };
    RowPartial<Real> partial = empty_partial<is_max_pass, Real>();
    if (has_head) accumulate<is_max_pass>(row, static_cast<Real>(head), partial);
    if (has_tail) accumulate<is_max_pass>(row, static_cast<Real>(tail), partial);
    CompensatedPartial<is_max_pass, Real> reloaded;
    for_each_vector([&](const Values& chunk, int /*vector*/) { add(chunk, partial); },
                    [&](const Values& chunk, int /*vector*/) {
                      RowPartial<Real> of_vector = empty_partial<is_max_pass, Real>();
                      add(chunk, of_vector);
                      reloaded.add(of_vector);
                    });
    return reduce_group<is_max_pass, Row>(params, combined<is_max_pass>(partial, reloaded.value()),
                                          block_in_row);
  };
  const RowPartial<Real> maximum = reduce(std::true_type{});
  row.end_survey(maximum.first, maximum.second);
  const RowPartial<Real> sums = reduce(std::false_type{});
  row.end_tally(sums.first, sums.second);

  const auto write_vectors = [&](const auto& scale_and_shift) {
    const auto write = [&](const Values& chunk, int vector) {
      const int at = peeled.head + (vector * count);
      Real values[count];
#pragma unroll
      for (int i = 0; i < count; ++i) {
        values[i] = row.result(row.term(static_cast<Real>(chunk.values[i])));
      }
      scale_and_shift(values, at);
      *reinterpret_cast<Values*>(out + at) = narrowed<T>(values);
    };
    for_each_vector(write, write);
  };
  if constexpr (!Row::is_norm) {
    write_vectors([](Real* /*values*/, int /*at*/) {});
  } else if (params.has_plain_weights) {
    const T* const scale = static_cast<const T*>(params.scale) + start.scale;
    const T* const bias = static_cast<const T*>(params.bias) + start.bias;
    write_vectors([&](Real* values, int at) {
      const Values scales = as_chunk<T>(__ldg(reinterpret_cast<const uint4*>(scale + at)));
      const Values biases =
          as_chunk<T>(Row::is_centred ? __ldg(reinterpret_cast<const uint4*>(bias + at)) : uint4{});
#pragma unroll
      for (int i = 0; i < count; ++i) {
        values[i] = fma(values[i], static_cast<Real>(scales.values[i]),
                        Row::is_centred ? static_cast<Real>(biases.values[i]) : -Real{0});
      }
    });
  } else {
    write_vectors([&](Real(&values)[count], int at) {
      apply_any_weights<T, Row, false>(params, values, start, at);
    });
  }
  const auto write_scalar = [&](T value, int column) {
    Offsets at = start;
    if constexpr (Row::is_norm) {
      at.scale += column;
      at.bias += column;
    }
    out[column] = output_of<T>(params, row, static_cast<Real>(value), at);
  };
  if (has_head) write_scalar(head, thread);
  if (has_tail) write_scalar(tail, peeled.tail + thread);
  if (!exists) return;
  if constexpr (Row::is_norm) {
    if (thread == 0) store_statistics<T>(params, row, start);
  } else if (length < params.columns.count) {
    fill_row(out + length, static_cast<int>(params.columns.count) - length,
             static_cast<T>(Row::masked()), thread, threads);
  }
}

constexpr int shared_bytes_for(int cached_vectors) { return cached_vectors * block_threads * 16; }

struct ContiguousRows {
  template <class T, class Row, class Params>
  static Launcher<Params> of() {
    if (!allow_shared_memory(contiguous_rows<T, Row, Params>,
                             shared_bytes_for(most_cached_vectors))) {
      return nullptr;
    }
    return [](const Params& params, const Target& target, cudaStream_t stream) {
      const std::int64_t rows = block_threads >> params.row_threads_log;
      const auto blocks =
          static_cast<unsigned>(divide_up(params.rows.count, rows) * params.blocks_per_row);
      return launch_clusters(contiguous_rows<T, Row, Params>, blocks, block_threads,
                             params.blocks_per_row, shared_bytes_for(params.cached_vectors), target,
                             stream, params, Divisor{params.blocks_per_row});
    };
  }
};

}  // namespace

template <class Params>
Launcher<Params> contiguous_rows_launcher(const Params& params, DType dtype) {
  return rows_launcher<ContiguousRows>(params, dtype);
}

template Launcher<SoftmaxParams> contiguous_rows_launcher(const SoftmaxParams&, DType);
template Launcher<RowNormParams> contiguous_rows_launcher(const RowNormParams&, DType);

}  // namespace gemmet::detail::cuda::kernels
