#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/raw_bits.cuh"
#include "backends/cuda/rope/slots.cuh"
#include "core/rotation_math.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

__device__ __forceinline__ std::int64_t rope_thread() {
  return (std::int64_t{blockIdx.x} * rope_block_threads) + threadIdx.x;
}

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

/// An index whose load has been issued. Widening an i32 at once would stall on it.
class PendingIndex {
 public:
  __device__ __forceinline__ static const int* address(const Indices& indices,
                                                       std::int64_t offset) {
    return static_cast<const int*>(indices.data) + (indices.is_wide ? 2 * offset : offset);
  }

  /// `Word` is int, or volatile int.
  template <class Word>
  __device__ __forceinline__ void load(const Indices& indices, const Word* words) {
    low_ = words[0];
    if (indices.is_wide) high_ = words[1];
  }

  __device__ __forceinline__ std::int64_t get(const Indices& indices) const {
    const std::uint64_t high = static_cast<unsigned>(indices.is_wide ? high_ : low_ >> 31);
    return static_cast<std::int64_t>((high << 32U) | static_cast<unsigned>(low_));
  }

 private:
  int low_ = 0;
  int high_ = 0;
};

/// What depends on a token's position: its angles, and its place in a cache.
template <class T, int Count>
struct RopeLookup {
  using Real = Accumulator<T>;
  static constexpr int halves = Count > 1 ? 2 : 1;
  static constexpr int per_half = Count / halves;
  using Wide = RawBits<sizeof(Real) * per_half>;
  using Narrow = RawBits<sizeof(T) * per_half>;

  __device__ __forceinline__ static bool is_narrow(const RopeParams& params) {
    return sizeof(T) == 2 && !params.has_f32_angles;
  }

  /// Finds the addresses. A position that is out of range has none.
  __device__ __forceinline__ void locate(const RopeParams& params, const RopeLane<Count>& lane,
                                         bool is_cached, std::int64_t sequence,
                                         std::int64_t position) {
    const bool is_valid = position >= 0 && position < params.position_bound;
    has_angles = is_valid && lane.rotates;
    has_page = is_valid && is_cached && params.page_table;
    slot = position;
    if (has_page) {
      std::int64_t entry = position;
      slot = params.page_size.divmod(entry);
      in_page_table =
          PendingIndex::address(params.page_table, (sequence * params.page_table_batch) +
                                                       (entry * params.page_table.stride));
    }
    if (!has_angles) return;
    const std::int64_t bytes = is_narrow(params) ? sizeof(T) : sizeof(Real);
#pragma unroll
    for (int i = 0; i < 2 * halves; ++i) {
      const HeadArray& table = i < halves ? params.cos : params.sin;
      const std::int64_t at =
          (position * table.row) + (lane.angles[i % halves] * (Count > 1 ? 1 : table.column));
      addresses[i] = static_cast<const char*>(table.data) + (at * bytes);
    }
  }

  __device__ __forceinline__ void prefetch() const {
    const auto to_l2 = [](const void* address) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
    };
    if (has_page) to_l2(in_page_table);
    if (!has_angles) return;
#pragma unroll
    for (const char* address : addresses) to_l2(address);
  }

  /// It only issues the loads.
  __device__ __forceinline__ void load(const RopeParams& params) {
    if (has_page) page.load(params.page_table, in_page_table);
    if (!has_angles) return;
#pragma unroll
    for (int i = 0; i < 2 * halves; ++i) {
      if (is_narrow(params)) {
        const Narrow bits = *reinterpret_cast<const Narrow*>(addresses[i]);
        memcpy(&angles[i], &bits, sizeof bits);
      } else {
        angles[i] = *reinterpret_cast<const Wide*>(addresses[i]);
      }
    }
  }

  __device__ __forceinline__ void widen(const RopeParams& params, Real (&cos)[Count],
                                        Real (&sin)[Count]) const {
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      const Wide bits = angles[i / per_half];
      (i < Count ? cos : sin)[i % Count] =
          is_narrow(params) ? static_cast<Real>(as_chunk<T>(bits).values[i % per_half])
                            : as_chunk<Real>(bits).values[i % per_half];
    }
    if (!params.inverse) return;
#pragma unroll
    for (Real& value : sin) value = -value;
  }

  bool has_angles = false;
  bool has_page = false;
  /// The halves of cos, and then of sin.
  const char* addresses[2 * halves] = {};
  Wide angles[2 * halves] = {};
  const int* in_page_table = nullptr;
  PendingIndex page;
  std::int64_t slot = 0;
};

template <bool Interleaved, class T, class Bits, int Count, class Real>
__device__ __forceinline__ void rotate(Bits (&bits)[2], const Real (&cos)[Count],
                                       const Real (&sin)[Count]) {
  Real results[2][Count];
  // Calls `use(result, a, b, c, d)` for each result, which is to be a * b + c * d.
  const auto for_each_result = [&](const auto& use) {
    const Chunk<T, Count> chunks[2] = {unpacked_here<T>(bits[0]), unpacked_here<T>(bits[1])};
#pragma unroll
    for (int pair = 0; pair < Count; ++pair) {
      const int first = Interleaved ? 2 * pair : pair;
      const int second = Interleaved ? first + 1 : first + Count;
      const auto a = static_cast<Real>(chunks[first / Count].values[first % Count]);
      const auto b = static_cast<Real>(chunks[second / Count].values[second % Count]);
      use(results[first / Count][first % Count], a, cos[pair], -b, sin[pair]);
      use(results[second / Count][second % Count], a, sin[pair], b, cos[pair]);
    }
  };
  Real all = 0;
  for_each_result([&](Real& result, Real a, Real b, Real c, Real d) {
    // Spelt out, so that every kernel contracts it alike and a token's bits depend on no batch.
    result = fma(a, b, c * d);
    all += result;
  });
  if (!isfinite(all)) {
    for_each_result([](Real& result, Real a, Real b, Real c, Real d) {
      if constexpr (sizeof(Real) == 4) asm volatile("" : "+f"(b), "+f"(d));  // Against hoisting.
      result = unbounded_products(fma(a, b, c * d), a, b, c, d);
    });
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) bits[i] = as_chunk<Bits>(narrowed<T>(results[i])).values[0];
}

/// Starts that are out of order could hide from the bisection.
__device__ __forceinline__ void check_starts(const RopeParams& params) {
#pragma unroll 1
  for (std::int64_t at = rope_thread(); at <= params.sequences;
       at += std::int64_t{gridDim.x} * rope_block_threads) {
    const std::int64_t start = params.query_starts[at];
    const std::int64_t end =
        at < params.sequences ? params.query_starts[at + 1] : params.rows.value;
    if (start < 0 || end < start) params.fault.report(BadIndex::query_starts);
  }
}

template <class T, int Count, int Heads>
__global__ void __launch_bounds__(rope_block_threads, 5)
    rope_kernel(const __grid_constant__ RopeParams params) {
  using Real = Accumulator<T>;
  using Values = RawBits<sizeof(T) * Count>;
  std::int64_t batch = min(rope_thread(), params.threads - 1);
  const std::int64_t lane_number = params.lanes.divmod(batch);
  // With groups, a warp has one group of several tokens, so that it does not diverge.
  const std::int64_t inner = (Heads > 1 ? params.rows : params.groups).divmod(batch);
  const std::int64_t outer = (Heads > 1 ? params.groups : params.rows).divmod(batch);
  const std::int64_t row = Heads > 1 ? inner : outer;
  const std::int64_t group = Heads > 1 ? outer : inner;
  const std::int64_t group_heads = Heads > 1 ? params.group_heads : 1;
  const bool is_cached = group >= params.parts[1].first_group;
  const RopePart& part = params.parts[group >= params.parts[2].first_group ? 2 : int{is_cached}];
  const RopeLane<Count> lane{part, lane_number, params.interleaved};
  const std::int64_t head = (group - part.first_group) * group_heads;
  const bool is_active = rope_thread() < params.threads && lane.first < part.size;
  int heads = is_active ? static_cast<int>(min(part.heads - head, group_heads)) : 0;
  const bool has_second = lane.second < part.size;
  const bool is_in_place = !lane.rotates && part.from.data == part.to.data;
  const auto first_chunk = [&](const HeadArray& array, std::int64_t page, std::int64_t slot) {
    return static_cast<T*>(array.data) + (page * array.batch) + (head * array.head) +
           (slot * array.row) + (lane.first * (Count > 1 ? 1 : array.column));
  };
  const auto to_second = [&](const HeadArray& array) {
    return (lane.second - lane.first) * (Count > 1 ? 1 : array.column);
  };
  const T* from = first_chunk(part.from, batch, row);
  const int* const in_positions = PendingIndex::address(
      params.positions, (batch * params.positions_batch) + (row * params.positions.stride));

  // The previous kernel seldom writes the positions. So a small launch guesses them while that
  // kernel still runs, and after the wait all its loads go out at once, and hit in L2. The guess is
  // volatile, so that L1 keeps no stale line.
  const bool guesses = Heads == 1 && params.positions && !params.query_starts;
  PendingIndex given;
  RopeLookup<T, Count> lookup;
  if (guesses) given.load<volatile int>(params.positions, in_positions);
  const std::int64_t guess = given.get(params.positions);
  if (guesses) {
    lookup.locate(params, lane, is_cached, batch, guess);
    lookup.prefetch();
  }
  pdl_wait_and_trigger();

  const std::int64_t token = (batch * params.rows.value) + row;
  const bool searches = params.collisions == Collisions::searched;
  bool is_overridden = is_cached && params.collisions == Collisions::hashed &&
                       params.slot_table.is_overridden[token];
  // With groups it searches while registers are free. Otherwise its own loads go out first.
  if (Heads > 1 && searches) {
    is_overridden = search_later_tokens(params, token, is_cached ? slot_of(params, token) : -1);
  }
  if (params.positions) given.load(params.positions, in_positions);
  Values values[Heads][2] = {};
  const auto load_heads = [&] {
#pragma unroll
    for (int i = 0; i < Heads; ++i, from += part.from.head) {
      const bool loads = i < heads && !is_in_place;
      if (loads) values[i][0] = *reinterpret_cast<const Values*>(from);
      if (loads && has_second) {
        values[i][1] = *reinterpret_cast<const Values*>(from + to_second(part.from));
      }
    }
  };
  load_heads();
  if (guesses) lookup.load(params);
  std::int64_t position = params.positions ? given.get(params.positions) : row;
  std::int64_t sequence = batch;
  if (params.query_starts) {
    check_starts(params);
    place_in_packed(params, row, sequence, position);
  }
  if (!guesses || position != guess) {
    lookup.locate(params, lane, is_cached, sequence, position);
    lookup.load(params);
  }

  const bool is_valid = position >= 0 && position < params.position_bound;
  if (!is_valid && (position >= 0 || !params.appends)) {
    params.fault.report(params.positions ? BadIndex::positions : BadIndex::query_starts);
  }
  const std::int64_t page = lookup.has_page ? lookup.page.get(params.page_table) : sequence;
  const bool has_slot = is_valid && is_cached && page >= 0 && page < params.all_pages;
  if (Heads == 1 && searches) {
    is_overridden = search_later_tokens(
        params, token, has_slot ? (page * params.page_size.value) + lookup.slot : -1);
  }
  if (is_valid ? is_in_place : is_cached) return;
  if (is_cached && !has_slot) return params.fault.report(BadIndex::page_table);
  if (is_cached && is_overridden) return;
  T* to = first_chunk(part.to, is_cached ? page : batch, is_cached ? lookup.slot : row);
  Real cos[Count];
  Real sin[Count];
  lookup.widen(params, cos, sin);
#pragma unroll 1
  while (true) {
#pragma unroll
    for (int i = 0; i < Heads; ++i, to += part.to.head) {
      if (i >= heads) return;
      if (!is_valid) {
        values[i][0] = values[i][1] = Values{};
      } else if (lane.rotates && Count > 1 && params.interleaved) {
        rotate<true, T>(values[i], cos, sin);
      } else if (lane.rotates) {
        rotate<false, T>(values[i], cos, sin);
      }
      // As plain stores, nvcc merges those of different branches, and splits them into words.
      __stwb(reinterpret_cast<Values*>(to), values[i][0]);
      if (has_second) __stwb(reinterpret_cast<Values*>(to + to_second(part.to)), values[i][1]);
    }
    heads -= Heads;
    if (Heads == 1 || heads == 0) return;
    load_heads();
  }
}

template <class T, int Count, int Heads>
cudaError_t launch_rope(const RopeParams& params, const Target& target, cudaStream_t stream) {
  if (params.collisions == Collisions::hashed) {
    const cudaError_t status = fill_slot_table(params, target, stream);
    if (status != cudaSuccess) return status;
  }
  return launch_clusters(rope_kernel<T, Count, Heads>,
                         grid_for(((params.threads - 1) / rope_block_threads) + 1),
                         rope_block_threads, 1, 0, target, stream, params);
}

}  // namespace

Launcher<RopeParams> rope_launcher(DType dtype, bool by_vectors, bool groups_heads) {
  return with_real_type(dtype, [&](auto element) -> Launcher<RopeParams> {
    using T = decltype(element);
    if (!by_vectors) return groups_heads ? launch_rope<T, 1, rope_batch_heads> : nullptr;
    return groups_heads ? launch_rope<T, per_vector<T>, rope_batch_heads>
                        : launch_rope<T, per_vector<T>, 1>;
  });
}

}  // namespace gemmet::detail::cuda::kernels
