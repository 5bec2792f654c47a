#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/top_k/select.cuh"

namespace gemmet::detail::cuda::kernels::largest {
namespace {

template <class Entry>
__device__ __forceinline__ Entry larger(Entry one, Entry other) {
  return one > other ? one : other;
}

template <class Entry>
__device__ __forceinline__ Entry shuffled_xor(Entry entry, int mask) {
  const Entry low = __shfl_xor_sync(~0U, static_cast<std::uint64_t>(entry), mask);
  if constexpr (sizeof(Entry) == 8) {
    return low;
  } else {
    return low | (Entry{__shfl_xor_sync(~0U, static_cast<std::uint64_t>(entry >> 64), mask)} << 64);
  }
}

template <class Entry>
__device__ __forceinline__ Entry largest_of_lanes(Entry entry, int lanes) {
  if (sizeof(Entry) == 8 && lanes == 32) {
    const auto high = static_cast<unsigned>(entry >> 32);
    const unsigned highest = __reduce_max_sync(~0U, high);
    const unsigned low = high == highest ? static_cast<unsigned>(entry) : 0;
    return (Entry{highest} << 32) | __reduce_max_sync(~0U, low);
  }
#pragma unroll 1
  for (int mask = lanes >> 1; mask > 0; mask >>= 1)
    entry = larger(entry, shuffled_xor(entry, mask));
  return entry;
}

/// An empty slot holds 0. An entry may be 0 too, but only as the last of its row.
template <class Entry, int Slots>
__global__ void __launch_bounds__(block_threads)
    take_from_short_rows(const __grid_constant__ TopKParams params) {
  const int lanes = params.pass.threads;
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const auto length = static_cast<int>(params.pass.length);
  const auto k = static_cast<int>(params.pass.keep);
  const int lanes_log = __ffs(lanes) - 1;
  const std::int64_t number = global_thread_index() >> lanes_log;
  const Row<Entry> row{params, min(number, params.row_count - 1)};

  pdl_wait_and_trigger();
  Entry entries[Slots];
  row.load(entries, lane, lanes, (length + lanes - 1 - lane) >> lanes_log);

#pragma unroll 1
  for (int first = 0; first < k; first += lanes) {
    // Each lane keeps one result, so that they are stored side by side.
    Entry own = 0;
#pragma unroll 1
    for (int place = first; place < min(k, first + lanes); ++place) {
      Entry best = entries[0];
#pragma unroll
      for (int i = 1; i < Slots; ++i) best = larger(best, entries[i]);
      best = largest_of_lanes(best, lanes);
#pragma unroll
      for (int i = 0; i < Slots; ++i) entries[i] = entries[i] == best ? 0 : entries[i];
      own = place == first + lane ? best : own;
    }
    if (first + lane < k && number < params.row_count) row.store(first + lane, own);
  }
}

/// Where a segment's results exceed the room for sorting, it takes them in rounds, each from below
/// the last one's least.
template <class Entry>
__global__ void __launch_bounds__(1024, 1)
    select_and_sort(const __grid_constant__ TopKParams params) {
  const Pass& pass = params.pass;
  auto number = static_cast<int>(blockIdx.x);
  const std::int64_t part = pass.segments.divmod(number);
  const Row<Entry> row{params, number};
  const std::int64_t first = part * pass.segment.value;
  const auto count = static_cast<unsigned>(min(pass.length - first, pass.segment.value));
  const auto keep = static_cast<unsigned>(min(pass.keep, std::int64_t{count}));
  const bool sorts = pass.kind == Pass::Kind::sort;
  const unsigned capacity = sorts ? pass.capacity : keep;
  Entry* const sorted = dynamic_shared<Entry>();
  __shared__ unsigned taken;

  pdl_wait_and_trigger();
  const Segment<Entry> segment{row, first, count};
  Entry top = ~Entry{0};
#pragma unroll 1
  for (unsigned done = 0; done < keep; done += capacity) {
    const unsigned wanted = min(keep - done, capacity);
    if (threadIdx.x == 0) taken = 0;
    __syncthreads();
    const Entry floor = count - done > capacity ? radix_select(segment, top, wanted, capacity) : 0;
    segment.for_each([&](Entry entry) {
      if (entry < floor || entry > top) return;
      const unsigned place = atomicAdd(&taken, 1U);
      if (place >= capacity) return;
      (sorts ? sorted : row.results() + (part * pass.keep))[place] = entry;
    });
    if (!sorts) return;
    __syncthreads();
    const unsigned filled = min(taken, capacity);
    const unsigned padded = filled <= 1 ? 1 : 1U << (32 - __clz(static_cast<int>(filled) - 1));
    for (unsigned at = filled + threadIdx.x; at < padded; at += blockDim.x) sorted[at] = 0;
    bitonic_sort(sorted, padded);
#pragma unroll 1
    for (unsigned at = threadIdx.x; at < wanted; at += blockDim.x) {
      row.store((part * pass.keep) + done + at, sorted[at]);
    }
    top = sorted[wanted - 1] - 1;
  }
}

/// An entry's place is its own in its run, plus the number of larger ones in the other run.
template <class Entry>
__global__ void __launch_bounds__(block_threads)
    merge_runs(const __grid_constant__ TopKParams params, Divisor row_blocks) {
  const Pass& pass = params.pass;
  auto number = static_cast<int>(blockIdx.x);
  const std::int64_t at = (std::int64_t{row_blocks.divmod(number)} * block_threads) + threadIdx.x;
  const Row<Entry> row{params, number};
  std::int64_t part = at;
  const std::int64_t within = pass.segment.divmod(part);
  const std::int64_t run = pass.segment.value / 2;
  const std::int64_t other = at - within + (within < run ? run : 0);

  pdl_wait_and_trigger();
  if (at >= pass.length) return;
  const Entry* const entries = row.entries();
  const Entry entry = entries[at];
  std::int64_t low = other;
  for (std::int64_t high = min(other + run, pass.length); low < high;) {
    const std::int64_t middle = (low + high) >> 1;
    if (entries[middle] > entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const std::int64_t place = (within < run ? within : within - run) + (low - other);
  if (place < pass.keep) row.store((part * pass.keep) + place, entry);
}

template <class Entry>
cudaError_t launch_for(const TopKParams& params, const Target& target, cudaStream_t stream) {
  const Pass& pass = params.pass;
  if (pass.kind == Pass::Kind::short_rows) {
    auto kernel = take_from_short_rows<Entry, few_slots>;
    if constexpr (sizeof(Entry) == 8) {
      if (pass.length > few_slots * pass.threads) kernel = take_from_short_rows<Entry, many_slots>;
    }
    return launch(kernel, grid_for_threads(params.row_count * pass.threads), 0, target, stream,
                  params);
  }
  if (pass.kind == Pass::Kind::merge) {
    const std::int64_t row_blocks = (pass.length + block_threads - 1) / block_threads;
    return launch(merge_runs<Entry>, grid_for(params.row_count * row_blocks), 0, target, stream,
                  params, Divisor{row_blocks});
  }
  const std::size_t shared_bytes =
      std::max(pass.threads * sizeof(uint4), pass.capacity * sizeof(Entry));
  return launch_clusters(select_and_sort<Entry>, grid_for(params.row_count * pass.segments.value),
                         pass.threads, 1, shared_bytes, target, stream, params);
}

}  // namespace

cudaError_t launch_pass(const TopKParams& params, const Target& target, cudaStream_t stream) {
  return (params.entry_bytes == 8 ? launch_for<NarrowEntry> : launch_for<WideEntry>)(params, target,
                                                                                     stream);
}

}  // namespace gemmet::detail::cuda::kernels::largest
