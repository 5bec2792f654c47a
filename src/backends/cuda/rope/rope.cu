#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/rope/rope.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A thread's two chunks of a head, which hold whole pairs, or else pass through.
template <int Count>
struct RopeLane {
  __device__ __forceinline__ RopeLane(const RopePart& part, std::int64_t lane, bool interleaved) {
    const std::int64_t place = lane * Count;
    rotates = place < part.pairs;
    first = rotates ? place : part.pairs + place;
    second = first + part.pairs;
    angles[0] = place;
    angles[1] = place + (Count / 2);
    if (!rotates) {
      // The rest of the head is cut in two halves too, so that a warp's accesses coalesce.
      const std::int64_t half = (((part.size - (2 * part.pairs)) / Count) + 1) / 2 * Count;
      second = first + half;
      if (first >= (2 * part.pairs) + half) first = part.size;
    } else if (interleaved && Count == 1) {
      first = 2 * place;
      second = first + 1;
    } else if (interleaved) {
      angles[0] = first / 2;
      angles[1] = second / 2;
    }
  }

  bool rotates;
  /// Their places. One at the head's size or past it is absent.
  std::int64_t first;
  std::int64_t second;
  /// The first angle for each half of its pairs.
  std::int64_t angles[2];
};

/// What depends on a token's position: its angles, as they were loaded, and its place in a cache.
template <class T, int Count>
struct RopeLookup {
  using Real = Accumulator<T>;
  static constexpr int halves = Count > 1 ? 2 : 1;
  static constexpr int per_half = Count / halves;
  using Wide = Chunk<Real, per_half>;
  using Narrow = Chunk<T, per_half>;
  union Half {
    __device__ Half() {}
    Wide wide;
    Narrow narrow;
  };

  /// It only issues the loads, and none for a position that is out of range.
  __device__ __forceinline__ void load(const RopeParams& params, const RopeLane<Count>& lane,
                                       bool is_cached, std::int64_t sequence,
                                       std::int64_t position) {
    if (position < 0 || position >= params.position_bound) return;
    page = sequence;
    slot = position;
    if (is_cached && params.page_table) {
      std::int64_t entry = position;
      slot = params.page_size.divmod(entry);
      page = params.page_table.at_offset((sequence * params.page_table_batch) +
                                         (entry * params.page_table.stride));
    }
    if (!lane.rotates) return;
    const auto load_half = [&](const RopeArray& table, int half, Half& to) {
      const std::int64_t at =
          (position * table.row) + (lane.angles[half] * (Count > 1 ? 1 : table.column));
      if (sizeof(T) > 2 || params.has_f32_angles) {
        to.wide = *reinterpret_cast<const Wide*>(static_cast<const Real*>(table.data) + at);
      } else {
        to.narrow = *reinterpret_cast<const Narrow*>(static_cast<const T*>(table.data) + at);
      }
    };
#pragma unroll
    for (int half = 0; half < halves; ++half) {
      load_half(params.cos, half, cos[half]);
      load_half(params.sin, half, sin[half]);
    }
  }

  __device__ __forceinline__ static void widen(const RopeParams& params, const Half (&from)[halves],
                                               Real (&to)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Half& half = from[i / per_half];
      to[i] = sizeof(T) > 2 || params.has_f32_angles
                  ? half.wide.values[i % per_half]
                  : static_cast<Real>(half.narrow.values[i % per_half]);
    }
  }

  Half cos[halves];
  Half sin[halves];
  std::int64_t page = 0;
  std::int64_t slot = 0;
};

template <bool Interleaved, class T, int Count, class Real>
__device__ __forceinline__ void rotate(Chunk<T, Count> (&chunks)[2], const Real (&cos)[Count],
                                       const Real (&sin)[Count]) {
  Real results[2][Count];
#pragma unroll
  for (int pair = 0; pair < Count; ++pair) {
    const int first = Interleaved ? 2 * pair : pair;
    const int second = Interleaved ? first + 1 : first + Count;
    const auto a = static_cast<Real>(chunks[first / Count].values[first % Count]);
    const auto b = static_cast<Real>(chunks[second / Count].values[second % Count]);
    // Spelt out, so that every kernel contracts it alike and a token's bits depend on no batch.
    results[first / Count][first % Count] = fma(a, cos[pair], -(b * sin[pair]));
    results[second / Count][second % Count] = fma(a, sin[pair], b * cos[pair]);
  }
  chunks[0] = narrowed<T>(results[0]);
  chunks[1] = narrowed<T>(results[1]);
}

/// The last sequence that starts at `row` or before it: -1 and `sequences` are those of padding.
__device__ __forceinline__ std::int64_t sequence_of(const RopeParams& params, std::int64_t row) {
  std::int64_t sequence = -1;
  for (std::int64_t last = params.sequences; sequence < last;) {
    const std::int64_t middle = last - ((last - sequence) / 2);
    if (params.query_starts[middle] <= row) {
      sequence = middle;
    } else {
      last = middle - 1;
    }
  }
  return sequence;
}

/// Starts that are out of order could hide from the bisection.
__device__ __forceinline__ void check_starts(const RopeParams& params) {
#pragma unroll 1
  for (std::int64_t at = global_thread_index(); at <= params.sequences; at += grid_threads()) {
    const std::int64_t start = params.query_starts[at];
    const std::int64_t end =
        at < params.sequences ? params.query_starts[at + 1] : params.rows.value;
    if (start < 0 || end < start) params.fault.report(BadIndex::query_starts);
  }
}

/// A position as it is before the PDL wait. The load passes L1 by, so a stale value stays nowhere.
__device__ __forceinline__ std::int64_t peek(const Indices& positions, std::int64_t offset) {
  return positions.is_wide ? static_cast<const volatile std::int64_t*>(positions.data)[offset]
                           : static_cast<const volatile std::int32_t*>(positions.data)[offset];
}

template <class T>
__device__ __forceinline__ void prefetch_to_l2(const void* data, std::int64_t offset,
                                               bool is_wide) {
  const char* const address =
      static_cast<const char*>(data) + (offset * std::int64_t{sizeof(T)} * (is_wide ? 2 : 1));
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class T, int Count, int Heads>
__global__ void __launch_bounds__(block_threads)
    rope_kernel(const __grid_constant__ RopeParams params) {
  using Real = Accumulator<T>;
  using Values = Chunk<T, Count>;
  std::int64_t batch = min(global_thread_index(), params.threads - 1);
  const std::int64_t lane_number = params.lanes.divmod(batch);
  const std::int64_t group = params.groups.divmod(batch);
  const std::int64_t row = params.rows.divmod(batch);
  const bool is_cached = group >= params.parts[1].first_group;
  const RopePart& part = params.parts[group >= params.parts[2].first_group ? 2 : int{is_cached}];
  const RopeLane<Count> lane{part, lane_number, params.interleaved};
  const std::int64_t head = (group - part.first_group) * Heads;
  const bool is_active = global_thread_index() < params.threads && lane.first < part.size;
  const int heads = is_active ? static_cast<int>(min(part.heads - head, std::int64_t{Heads})) : 0;
  const bool has_second = lane.second < part.size;
  const bool is_in_place = !lane.rotates && part.from.data == part.to.data;
  const std::int64_t from_step = Count > 1 ? 1 : part.from.column;
  const std::int64_t to_step = Count > 1 ? 1 : part.to.column;
  const T* const from = static_cast<const T*>(part.from.data) + (batch * part.from.batch) +
                        (head * part.from.head) + (row * part.from.row);
  const std::int64_t in_positions =
      (batch * params.positions_batch) + (row * params.positions.stride);

  // The previous kernel seldom writes the positions. So a small launch guesses them while that
  // kernel still runs, and after the wait all its loads go out at once, and hit in L2.
  const bool guesses = Heads == 1 && params.positions && !params.query_starts;
  const std::int64_t guess = guesses ? peek(params.positions, in_positions) : -1;
  if (guesses && guess >= 0 && guess < params.position_bound) {
    if (lane.rotates) {
      const bool is_wide = sizeof(T) == 2 && params.has_f32_angles;
      prefetch_to_l2<T>(params.cos.data,
                        (guess * params.cos.row) + (lane.angles[0] * params.cos.column), is_wide);
      prefetch_to_l2<T>(params.sin.data,
                        (guess * params.sin.row) + (lane.angles[0] * params.sin.column), is_wide);
    }
    if (is_cached && params.page_table) {
      std::int64_t entry = guess;
      params.page_size.divmod(entry);
      prefetch_to_l2<std::int32_t>(
          params.page_table.data,
          (batch * params.page_table_batch) + (entry * params.page_table.stride),
          params.page_table.is_wide);
    }
  }
  pdl_wait_and_trigger();

  std::int64_t position = params.positions ? params.positions.at_offset(in_positions) : row;
  Values values[Heads][2] = {};
#pragma unroll
  for (int i = 0; i < Heads; ++i) {
    if (i >= heads || is_in_place) break;
    const T* const own = from + (i * part.from.head);
    values[i][0] = *reinterpret_cast<const Values*>(own + (lane.first * from_step));
    if (has_second)
      values[i][1] = *reinterpret_cast<const Values*>(own + (lane.second * from_step));
  }
  RopeLookup<T, Count> lookup;
  if (guesses) lookup.load(params, lane, is_cached, batch, guess);
  std::int64_t sequence = batch;
  if (params.query_starts) {
    check_starts(params);
    sequence = sequence_of(params, row);
    if (sequence < 0 || sequence == params.sequences) {
      position = -1;
    } else if (!params.positions) {
      position = row - max(params.query_starts[sequence], std::int64_t{0});
    }
  }
  if (!guesses || position != guess) lookup.load(params, lane, is_cached, sequence, position);

  const bool is_valid = position >= 0 && position < params.position_bound;
  if (!is_valid && (position >= 0 || !params.appends)) {
    params.fault.report(params.positions ? BadIndex::positions : BadIndex::query_starts);
  }
  if (is_valid ? is_in_place : is_cached) return;
  if (is_cached && (lookup.page < 0 || lookup.page >= params.all_pages)) {
    return params.fault.report(BadIndex::page_table);
  }
  T* const to = static_cast<T*>(part.to.data) +
                ((is_cached ? lookup.page : batch) * part.to.batch) + (head * part.to.head) +
                ((is_cached ? lookup.slot : row) * part.to.row);
  Real cos[Count];
  Real sin[Count];
  lookup.widen(params, lookup.cos, cos);
  lookup.widen(params, lookup.sin, sin);
#pragma unroll
  for (int i = 0; i < Heads; ++i) {
    if (i >= heads) break;
    if (!is_valid) {
      values[i][0] = values[i][1] = Values{};
    } else if (lane.rotates && Count > 1 && params.interleaved) {
      rotate<true>(values[i], cos, sin);
    } else if (lane.rotates) {
      rotate<false>(values[i], cos, sin);
    }
    T* const own = to + (i * part.to.head);
    *reinterpret_cast<Values*>(own + (lane.first * to_step)) = values[i][0];
    if (has_second) *reinterpret_cast<Values*>(own + (lane.second * to_step)) = values[i][1];
  }
}

template <class T, int Count, int Heads>
cudaError_t launch_rope(const RopeParams& params, const Target& target, cudaStream_t stream) {
  return launch(rope_kernel<T, Count, Heads>, grid_for_threads(params.threads), 0, target, stream,
                params);
}

}  // namespace

Launcher<RopeParams> rope_launcher(DType dtype, bool by_vectors, bool groups_heads) {
  return with_real_type(dtype, [&](auto element) -> Launcher<RopeParams> {
    using T = decltype(element);
    if (!by_vectors) return groups_heads ? launch_rope<T, 1, rope_group_heads> : nullptr;
    return groups_heads ? launch_rope<T, per_vector<T>, rope_group_heads>
                        : launch_rope<T, per_vector<T>, 1>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
