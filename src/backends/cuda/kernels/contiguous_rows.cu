// Softmax and the norms on contiguous rows, which are read once. A team of threads takes a row:
// part of a warp, some warps, or a cluster of blocks. Each thread keeps its own vectors in shared
// memory, where they cost no registers and can all be on their way at once.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/rows.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

constexpr int block_warps = block_threads / 32;

/// Softmax has no use for one of the two totals.
template <bool IsSurvey, class Row, class Real>
__device__ __forceinline__ Totals<Real> across_warp(Totals<Real> own, int lanes) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= lanes) continue;
    Totals<Real> other = no_totals<IsSurvey, Real>();
    if (Row::is_norm || !IsSurvey) other.first = __shfl_xor_sync(~0U, own.first, distance);
    if (Row::is_norm || IsSurvey) other.second = __shfl_xor_sync(~0U, own.second, distance);
    own = merged<IsSurvey>(own, other);
  }
  return own;
}

/// Every thread of the team gets the same bits.
template <bool IsSurvey, class Row, class Real>
__device__ __forceinline__ Totals<Real> across_team(const Rows& work, Totals<Real> own,
                                                    [[maybe_unused]] int block_in_row) {
  __shared__ Totals<Real> of_warps[most_blocks_per_row * block_warps];
  const int lanes = 1 << work.lanes_log;
  own = across_warp<IsSurvey, Row>(own, lanes);
  if (lanes <= 32) return own;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  Totals<Real> all = no_totals<IsSurvey, Real>();
#if __CUDA_ARCH__ >= 900
  if (work.blocks_per_row > 1) {
    if (IsSurvey) __cluster_barrier_wait();  // The other blocks have started.
    if (lane < work.blocks_per_row) {
      *static_cast<Totals<Real>*>(
          __cluster_map_shared_rank(&of_warps[(block_in_row * block_warps) + warp], lane)) = own;
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    for (int other = lane; other < work.blocks_per_row * block_warps; other += 32) {
      all = merged<IsSurvey>(all, of_warps[other]);
    }
    return across_warp<IsSurvey, Row>(all, 32);
  }
#endif
  if (lane == 0) of_warps[warp] = own;
  __syncthreads();
  const int warps = lanes / 32;
  const Totals<Real>* const team = of_warps + (warp & -warps);
#pragma unroll
  for (int other = 0; other < block_warps; ++other) {
    if (other < warps) all = merged<IsSurvey>(all, team[other]);
  }
  return all;
}

/// `values[i] = combine(values[i], weights[i])`
template <class T, int Count, class Combine>
__device__ __forceinline__ void weigh(Wide<T> (&values)[Count], const void* weights, bool is_wide,
                                      std::int64_t at, const Combine& combine) {
  const auto with = [&](const auto& chunk) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      values[i] = combine(values[i], static_cast<Wide<T>>(chunk.values[i]));
    }
  };
  if (weights == nullptr) return;
  if (sizeof(T) == 2 && is_wide) {
    with(load_anywhere<Count>(static_cast<const Wide<T>*>(weights) + at));
  } else {
    with(load_anywhere<Count>(static_cast<const T*>(weights) + at));
  }
}

template <class T>
__device__ __forceinline__ void fill_line(T* line, int size, T value, int member, int members) {
  const Cut<T> cut{line, size, 0};
  if (member < cut.head) line[member] = value;
  if (cut.tail + member < size) line[cut.tail + member] = value;
  Chunk<T, per_vector<T>> chunk;
#pragma unroll
  for (T& element : chunk.values) element = value;
  auto* const vectors = reinterpret_cast<Chunk<T, per_vector<T>>*>(line + cut.head);
  for (int vector = member; vector < cut.vectors; vector += members) vectors[vector] = chunk;
}

template <class T, class Row>
__global__ void __launch_bounds__(block_threads)
    contiguous_rows(const __grid_constant__ Rows work, const Divisor blocks_per_row) {
  using Real = Wide<T>;
  constexpr int count = per_vector<T>;
  using Values = Chunk<T, count>;
  extern __shared__ uint4 shared_vectors[];
  Values* const kept = reinterpret_cast<Values*>(shared_vectors) + threadIdx.x;
#if __CUDA_ARCH__ >= 900
  if (work.blocks_per_row > 1) __cluster_barrier_arrive_relaxed();
#endif

  int block = blockIdx.x;
  const int block_in_row = blocks_per_row.take(block);
  const int members = work.blocks_per_row << work.lanes_log;
  const int member = (block_in_row * block_threads) + (threadIdx.x & ((1 << work.lanes_log) - 1));
  const std::int64_t number =
      ((std::int64_t{block} * block_threads) + threadIdx.x) >> work.lanes_log;
  const bool exists = number < work.rows.count;
  const Offsets start = work.rows.offsets(exists ? number : 0);
  const T* const x = static_cast<const T*>(work.formula.data.a) + start.a;
  T* const out = static_cast<T*>(work.formula.data.out) + start.out;

  wait_for_earlier_kernels();
  const int length = exists ? static_cast<int>(length_of<Row>(work, start)) : 0;
  // Vectors are cut where out is aligned. A margin keeps other operands' loads inside the row.
  const Cut<T> cut{out, length, work.is_ragged ? count : 0};
  const T* const body = x + cut.head;
  const int kept_end = min(cut.vectors, work.kept_vectors * members);
  if (reinterpret_cast<std::uintptr_t>(body) % 16 == 0) {
    Values* slot = kept;
    for (int vector = member; vector < kept_end; vector += members, slot += block_threads) {
      copy_to_shared(slot, body + (vector * count));
    }
  } else {
    Values* slot = kept;
#pragma unroll 2
    for (int vector = member; vector < kept_end; vector += members, slot += block_threads) {
      *slot = load_anywhere<count>(body + (vector * count));
    }
  }
  const bool has_head = member < cut.head;
  const bool has_tail = cut.tail + member < length;
  const T head = has_head ? x[member] : T{};
  const T tail = has_tail ? x[cut.tail + member] : T{};
  Row row = begin_row<T, Row>(work, x, exists);
  wait_for_copies_to_shared();

  // The vectors in shared memory, and then those of a longer row that are read again.
  const auto for_each_vector = [&](const auto& use_kept, const auto& use_other) {
    const Values* slot = kept;
    int vector = member;
#pragma unroll 1
    for (; vector < kept_end; vector += members, slot += block_threads) {
      use_kept(Values{*slot}, vector);
    }
#pragma unroll 1
    for (; vector < cut.vectors; vector += members) {
      use_other(load_anywhere<count>(body + (vector * count)), vector);
    }
  };
  const auto pass = [&](auto which) {
    constexpr bool is_survey = decltype(which)::value;
    const auto add = [&](const Values& chunk, Totals<Real>& to) {
#pragma unroll
      for (const T value : chunk.values) gather<is_survey>(row, static_cast<Real>(value), to);
    };
    Totals<Real> totals = no_totals<is_survey, Real>();
    if (has_head) gather<is_survey>(row, static_cast<Real>(head), totals);
    if (has_tail) gather<is_survey>(row, static_cast<Real>(tail), totals);
    LongTotals<is_survey, Real> others;
    for_each_vector([&](const Values& chunk, int /*vector*/) { add(chunk, totals); },
                    [&](const Values& chunk, int /*vector*/) {
                      Totals<Real> run = no_totals<is_survey, Real>();
                      add(chunk, run);
                      others.add(run);
                    });
    return across_team<is_survey, Row>(work, merged<is_survey>(totals, others.value()),
                                       block_in_row);
  };
  const Totals<Real> survey = pass(std::true_type{});
  row.end_survey(survey.first, survey.second);
  const Totals<Real> tally = pass(std::false_type{});
  row.end_tally(tally.first, tally.second);

  const Each<void*>& data = work.formula.data;
  const auto write_vectors = [&](const auto& weigh_vector) {
    const auto write = [&](const Values& chunk, int vector) {
      const int at = cut.head + (vector * count);
      Real values[count];
#pragma unroll
      for (int i = 0; i < count; ++i)
        values[i] = row.result(row.term(static_cast<Real>(chunk.values[i])));
      weigh_vector(values, at);
      *reinterpret_cast<Values*>(out + at) = narrowed<T>(values);
    };
    for_each_vector(write, write);
  };
  if constexpr (!Row::is_norm) {
    write_vectors([](Real* /*values*/, int /*at*/) {});
  } else if (work.has_plain_weights) {
    const T* const scale = static_cast<const T*>(data.b) + start.b;
    const T* const bias = static_cast<const T*>(data.bias) + start.bias;
    write_vectors([&](Real* values, int at) {
      const Values scales = as_chunk<T>(__ldg(reinterpret_cast<const uint4*>(scale + at)));
      const Values biases =
          as_chunk<T>(Row::is_centred ? __ldg(reinterpret_cast<const uint4*>(bias + at)) : uint4{});
#pragma unroll
      for (int i = 0; i < count; ++i) {
        values[i] *= static_cast<Real>(scales.values[i]);
        if constexpr (Row::is_centred) values[i] += static_cast<Real>(biases.values[i]);
      }
    });
  } else {
    write_vectors([&](Real(&values)[count], int at) {
      weigh<T>(values, data.b, work.is_wide.b, start.b + at, [](Real v, Real w) { return v * w; });
      weigh<T>(values, data.bias, work.is_wide.bias, start.bias + at,
               [](Real v, Real w) { return v + w; });
    });
  }
  const auto finish = [&](T value, int at) {
    out[at] = finish_entry<T>(work, row, static_cast<Real>(value), start.b + at, start.bias + at);
  };
  if (has_head) finish(head, member);
  if (has_tail) finish(tail, cut.tail + member);
  if (!exists) return;
  if constexpr (Row::is_norm) {
    if (member == 0) store_statistics<T>(work, row, start);
  } else if (length < work.entries.count) {
    fill_line(out + length, static_cast<int>(work.entries.count) - length,
              static_cast<T>(Row::masked()), member, members);
  }
}

constexpr int shared_bytes_for(int kept_vectors) { return kept_vectors * block_threads * 16; }

struct ContiguousRows {
  template <class T, class Row>
  static Launcher<Rows> of() {
    if (cudaFuncSetAttribute(contiguous_rows<T, Row>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             shared_bytes_for(most_kept_vectors)) != cudaSuccess) {
      cudaGetLastError();
      return nullptr;
    }
    return [](const Rows& work, const Target& target, cudaStream_t stream) {
      const std::int64_t rows = block_threads >> work.lanes_log;
      const auto blocks =
          static_cast<unsigned>(divide_up(work.rows.count, rows) * work.blocks_per_row);
      return launch_clusters(contiguous_rows<T, Row>, blocks, work.blocks_per_row,
                             shared_bytes_for(work.kept_vectors), target, stream, work,
                             Divisor{work.blocks_per_row});
    };
  }
};

}  // namespace

Launcher<Rows> contiguous_rows_launcher(RowFunction function, DType dtype) {
  return rows_launcher<ContiguousRows>(function, dtype);
}

}  // namespace gemmet::detail::cuda::kernels
