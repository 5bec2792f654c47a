// A scatter that adds. One thread sums all that goes to a unit of out, in an order that only the
// indices decide, and rounds once.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/common/raw_bits.cuh"
#include "backends/cuda/indexing/units.cuh"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The loads that a thread has in flight.
constexpr int addend_batch = 4;

/// The accumulators of a unit of `Count` parts. Integers are unsigned, so that they wrap.
template <class T, int Count>
struct UnitSum {
  using Real = Accumulator<T>;
  using Unit = RawBits<sizeof(T) * Count>;
  using Sums = Chunk<Real, Count>;
  static constexpr bool may_overflow = !std::is_integral_v<T> && !std::is_same_v<T, __half>;

  /// Minus zero, which alone leaves every addend as it is.
  __device__ __forceinline__ UnitSum() {
#pragma unroll
    for (Real& sum : sums.values) sum = static_cast<Real>(-0.0);
  }

  __device__ __forceinline__ void add(const Sums& more) {
#pragma unroll
    for (int part = 0; part < Count; ++part) sums.values[part] += more.values[part];
  }

  __device__ __forceinline__ void add(Unit unit) {
    const Chunk<T, Count> parts = unpacked_here<T>(unit);
#pragma unroll
    for (int part = 0; part < Count; ++part) {
      sums.values[part] += static_cast<Real>(parts.values[part]);
    }
  }

  /// Adds the first `count` of the addends at these offsets.
  template <class Addend>
  __device__ __forceinline__ void add(const Addend* data,
                                      const std::int64_t (&offsets)[addend_batch], int count) {
    // The accumulators of a 16-bit vector take twice its registers.
    constexpr int at_once = sizeof(Addend) > 16 ? addend_batch / 2 : addend_batch;
#pragma unroll
    for (int first = 0; first < addend_batch; first += at_once) {
      Addend addends[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (first + i < count) addends[i] = data[offsets[first + i]];
      }
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (first + i < count) add(addends[i]);
      }
    }
  }

  /// `old` is what `out` holds. It returns false, and leaves that, if a sum may have overflowed.
  __device__ __forceinline__ bool store(Unit* out, Unit old, const IndexingParams& params) const {
    const Chunk<T, Count> parts = unpacked_here<T>(old);
    Real results[Count];
    Real all = 0;
#pragma unroll
    for (int part = 0; part < Count; ++part) {
      results[part] = static_cast<Real>(parts.values[part]) +
                      (flips(params, part) ? -sums.values[part] : sums.values[part]);
      all += results[part];
    }
    if constexpr (may_overflow) {
      if (!isfinite(all)) return false;
    }
    __stwb(out, as_chunk<Unit>(narrowed<T>(results)).values[0]);
    return true;
  }

  /// Adds to `out` with a wider range. `addend(i)` is a unit or null, for each i below `count`.
  template <class Addend>
  __device__ __forceinline__ static void redo(Unit* out, int count, const Addend& addend,
                                              const IndexingParams& params) {
    UnboundedSum wide[Count];
    const auto for_each_part = [](Unit unit, const auto& use) {
      const Chunk<T, Count> parts = as_chunk<T>(unit);
#pragma unroll
      for (int part = 0; part < Count; ++part) use(part, static_cast<Real>(parts.values[part]));
    };
    for_each_part(*out, [&](int part, double old) { wide[part] = UnboundedSum::of(old); });
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const Unit* const unit = addend(i);
      if (unit == nullptr) continue;
      for_each_part(*unit, [&](int part, double value) {
        wide[part].add(flips(params, part) ? -value : value);
      });
    }
    Real results[Count];
#pragma unroll
    for (int part = 0; part < Count; ++part) results[part] = static_cast<Real>(wide[part].sum());
    *out = as_chunk<Unit>(narrowed<T>(results)).values[0];
  }

  __device__ __forceinline__ static bool flips(const IndexingParams& params, int part) {
    return sizeof(T) > 2 && part % 2 == 1 && params.signs[1] != 0;
  }

  Sums sums;
};

/// The sorted keys. Past either end they repeat the one at that end.
struct SortedKeys {
  __device__ __forceinline__ int count() const { return static_cast<int>(params.positions.count); }
  __device__ __forceinline__ std::uint64_t operator[](int at) const {
    return params.keys[0][max(min(at, count() - 1), 0)];
  }
  __device__ __forceinline__ std::int64_t index_of(std::uint64_t key) const {
    return static_cast<std::int64_t>(key >> params.position_bits);
  }

  /// The offset of its slice.
  __device__ __forceinline__ std::int64_t slice_of(std::uint64_t key) const {
    int position = static_cast<int>(key) & ((1 << params.position_bits) - 1);
    const SliceNest& nest = params.positions;
    std::int64_t offset = 0;
#pragma unroll 1
    for (int dim = 0; dim + 1 < nest.rank; ++dim) {
      offset += nest.dims[dim].size.divmod(position) * nest.dims[dim].strides.slices;
    }
    return offset + (position * nest.dims[max(nest.rank - 1, 0)].strides.slices);
  }

  /// The end of the run that has key `last`, by galloping and then bisection.
  __device__ __forceinline__ int end_of_run(int last, std::int64_t index) const {
    const auto is_in_run = [&](int step) {
      return step < count() - last && index_of((*this)[last + step]) == index;
    };
    int step = 1;
    for (; is_in_run(step); step *= 2) last += step;
    while ((step /= 2) > 0) last += is_in_run(step) ? step : 0;
    return last + 1;
  }

  const SumParams& params;
};

/// Adds the keys from `at`, a multiple of addend_batch, up to `end`. It takes the largest windows
/// that fit, up to level `top`. `slices` is the column's first unit.
template <class Sum>
__device__ __forceinline__ void add_keys(Sum& sum, const SumParams& params, int at, int end,
                                         int top, std::int64_t column,
                                         const typename Sum::Unit* slices) {
  const SortedKeys keys{params};
  while (at < end) {
    int level = 0;
    for (; level < top; ++level) {
      const int window = 1 << params.window_bits[level + 1];
      if ((at & (window - 1)) != 0 || window > end - at) break;
    }
    const int bits = params.window_bits[level];
    const int first = at >> bits;
    // A batch is aligned, so it never crosses the start of a larger window.
    const int count = min((end - at) >> bits, addend_batch - (first % addend_batch));
    std::int64_t offsets[addend_batch];
    if (level > 0) {
#pragma unroll
      for (int i = 0; i < addend_batch; ++i) {
        offsets[i] = ((first + i) * params.columns.count) + column;
      }
      sum.add(static_cast<const typename Sum::Sums*>(params.window_sums[level]), offsets, count);
    } else {
#pragma unroll
      for (int i = 0; i < addend_batch; ++i) offsets[i] = keys[at + i];
#pragma unroll
      for (std::int64_t& offset : offsets) offset = keys.slice_of(offset);
      sum.add(slices, offsets, count);
    }
    at += count << bits;
  }
}

/// A block holds its registers until its longest run is summed, so it has few runs.
constexpr int sum_block_threads = 64;

/// A thread's column, and its window or batch of keys. `fastest` is the number of columns, or of
/// those if the positions are inner.
struct SumTask {
  __device__ __forceinline__ SumTask(const SumParams& params, const Divisor& fastest,
                                     unsigned thread = threadIdx.x) {
    std::int64_t slow = (std::int64_t{blockIdx.x} * sum_block_threads) + thread;
    const std::int64_t fast = fastest.divmod(slow);
    part = static_cast<int>(params.positions_are_inner ? fast : slow);
    column = params.positions_are_inner ? slow : fast;
  }

  int part;
  std::int64_t column;
};

/// Sums each of a level's windows that lies inside one run.
template <class T, int Count>
__global__ void __launch_bounds__(sum_block_threads)
    window_sums_kernel(const __grid_constant__ SumParams params, const Divisor fastest, int level) {
  using Sum = UnitSum<T, Count>;
  const SortedKeys keys{params};
  const SumTask task{params, fastest};
  const int bits = params.window_bits[level];
  pdl_wait_and_trigger();
  if (task.column >= params.columns.count || task.part >= keys.count() >> bits) return;
  const int begin = task.part << bits;
  const int end = begin + (1 << bits);
  const std::int64_t index = keys.index_of(keys[begin]);
  if (index != keys.index_of(keys[end - 1]) || index == params.bound) return;
  Sum sum;
  add_keys(sum, params, begin, end, level - 1, task.column,
           static_cast<const typename Sum::Unit*>(params.slices) +
               params.columns.offsets(task.column).slices);
  static_cast<typename Sum::Sums*>(
      params.window_sums[level])[(task.part * params.columns.count) + task.column] = sum.sums;
}

/// Does again the run that has key `at`, which is in the run's first batch.
template <class Sum>
__device__ __forceinline__ void redo_run(const SumParams& params, int at, std::int64_t column) {
  using Unit = typename Sum::Unit;
  const SortedKeys keys{params};
  const std::int64_t index = keys.index_of(keys[at]);
  while (at > 0 && keys.index_of(keys[at - 1]) == index) --at;
  const SlicePlace<std::int64_t> place = params.columns.offsets(column);
  const Unit* const slices = static_cast<const Unit*>(params.slices) + place.slices;
  Sum::redo(
      static_cast<Unit*>(params.table) + place.table + (index * params.axis_stride),
      keys.end_of_run(at, index) - at, [&](int i) { return slices + keys.slice_of(keys[at + i]); },
      params);
}

/// A thread adds to out each run that starts in its batch of keys. Most runs are short, so it loads
/// all the batch's slices and their units of out at once.
template <class T, int Count>
__global__ void __launch_bounds__(sum_block_threads, 12)
    run_sums_kernel(const __grid_constant__ SumParams params, const Divisor fastest) {
  using Sum = UnitSum<T, Count>;
  using Unit = typename Sum::Unit;
  const SortedKeys keys{params};
  const SumTask task{params, fastest};
  const int begin = task.part * addend_batch;
  pdl_wait_and_trigger();
  if (task.column >= params.columns.count || begin >= keys.count()) return;

  constexpr int last = addend_batch - 1;
  std::uint64_t own[addend_batch];
#pragma unroll
  for (int i = 0; i < addend_batch; ++i) own[i] = keys[begin + i];
  const std::uint64_t before = keys[begin - 1];
  const std::uint64_t after = keys[begin + addend_batch];
  // Bit i says that key i is of such a run, or that it is the last of its run.
  unsigned owned = 0;
  unsigned ends = 0;
#pragma unroll
  for (int i = 0; i < addend_batch; ++i) {
    const std::int64_t index = keys.index_of(own[i]);
    const int left = keys.count() - begin - i;
    const bool is_new = begin == 0 || index != keys.index_of(before);
    owned |= unsigned{left > 0 && is_new && index != params.bound} << i;
    ends |= unsigned{left == 1 || index != keys.index_of(i < last ? own[i + 1] : after)} << i;
  }
  if (owned == 0) return;

  const SlicePlace<std::int64_t> place = params.columns.offsets(task.column);
  const Unit* const slices = static_cast<const Unit*>(params.slices) + place.slices;
  Unit* outs[addend_batch];
  Unit addends[addend_batch];
  Unit olds[addend_batch] = {};
#pragma unroll
  for (int i = 0; i < addend_batch; ++i) {
    if ((owned >> i & 1U) != 0) addends[i] = slices[keys.slice_of(own[i])];
    outs[i] = static_cast<Unit*>(params.table) + place.table +
              (keys.index_of(own[i]) * params.axis_stride);
    if (((owned & (ends | 1U << last)) >> i & 1U) != 0) olds[i] = *outs[i];
  }
  Sum sum;
  // Bit i says that the run of key i is still to be added.
  unsigned failed = 0;
#pragma unroll
  for (int i = 0; i < last; ++i) {
    if ((owned >> i & 1U) != 0) sum.add(addends[i]);
    if (((owned & ends) >> i & 1U) == 0) continue;
    failed |= unsigned{!sum.store(outs[i], olds[i], params)} << i;
    sum = Sum{};
  }
  if (owned >> last != 0) {
    sum.add(addends[last]);
    if (const int next = begin + addend_batch; ends >> last == 0) {
      add_keys(sum, params, next, keys.end_of_run(next, keys.index_of(own[last])), params.levels,
               task.column, slices);
    }
    failed |= unsigned{!sum.store(outs[last], olds[last], params)} << last;
  }
#pragma unroll 1
  for (; failed != 0; failed &= failed - 1) {
    // Finding the task again spares the registers that would keep it.
    const SumTask again{params, fastest, unhoisted_thread_index()};
    redo_run<Sum>(params, (again.part * addend_batch) + __ffs(static_cast<int>(failed)) - 1,
                  again.column);
  }
}

/// A warp takes 32 columns of one position, and sums them if no earlier position has its index.
template <class T, int Count>
__global__ void __launch_bounds__(block_threads)
    searched_sums_kernel(const __grid_constant__ MatrixParams params, const Divisor column_tiles) {
  using Sum = UnitSum<T, Count>;
  const int lane = threadIdx.x % 32;
  std::int64_t position = global_thread_index() / 32;
  const std::int64_t column = (32 * column_tiles.divmod(position)) + lane;
  const SlicePlace<std::int64_t> place =
      params.columns.offsets(min(column, params.columns.count - 1));
  pdl_wait_and_trigger();
  if (position >= params.positions.count) return;
  const std::int64_t index = scatter_index(params, position);
  if (index < 0) return;
  Sum sum;
  for (int base = 0; base < params.positions.count; base += 32) {
    const bool exists = base + lane < params.positions.count;
    const SlicePlace<std::int64_t> other = params.positions.offsets(exists ? base + lane : 0);
    unsigned equal = __ballot_sync(~0U, exists && params.indices.at_offset(other.indices) == index);
    if (equal != 0 && base + __ffs(equal) - 1 < position) return;
    while (equal != 0) {
      const int count = __popc(equal);
      std::int64_t offsets[addend_batch];
#pragma unroll
      for (std::int64_t& offset : offsets) {
        offset = place.slices + __shfl_sync(~0U, other.slices, __ffs(equal) - 1);
        equal &= equal - 1;
      }
      sum.add(static_cast<const typename Sum::Unit*>(params.slices), offsets, count);
    }
  }
  if (column >= params.columns.count) return;
  auto* const out =
      static_cast<typename Sum::Unit*>(params.table) + place.table + (index * params.axis_stride);
  if (sum.store(out, *out, params)) return;
  const auto addend = [&](int at) {
    const SlicePlace<std::int64_t> other = params.positions.offsets(at);
    const auto* const slices = static_cast<const typename Sum::Unit*>(params.slices);
    return params.indices.at_offset(other.indices) == index ? slices + place.slices + other.slices
                                                            : nullptr;
  };
  Sum::redo(out, static_cast<int>(params.positions.count), addend, params);
}

struct SortedSums {
  template <class T, int Count>
  static cudaError_t run(const SumParams& params, const Target& target, cudaStream_t stream) {
    const auto launch_parts = [&](auto kernel, std::int64_t parts, auto... level) {
      return launch_clusters(
          kernel, grid_for((((parts * params.columns.count) - 1) / sum_block_threads) + 1),
          sum_block_threads, 1, 0, target, stream, params,
          Divisor{params.positions_are_inner ? parts : params.columns.count}, level...);
    };
    const std::int64_t count = params.positions.count;
    cudaError_t status = sort_keys(params, target, stream);
    for (int level = 1; status == cudaSuccess && level <= params.levels; ++level) {
      status =
          launch_parts(window_sums_kernel<T, Count>, count >> params.window_bits[level], level);
    }
    if (status != cudaSuccess) return status;
    return launch_parts(run_sums_kernel<T, Count>, ((count - 1) / addend_batch) + 1);
  }
};

struct SearchedSums {
  template <class T, int Count>
  static cudaError_t run(const MatrixParams& params, const Target& target, cudaStream_t stream) {
    if (params.positions.count == 0) return cudaSuccess;
    const Divisor column_tiles{(params.columns.count + 31) / 32};
    return launch(searched_sums_kernel<T, Count>,
                  grid_for_threads(32 * column_tiles.value * params.positions.count), 0, target,
                  stream, params, column_tiles);
  }
};

template <class Way>
auto sums_launcher(DType dtype, int unit_bytes) -> decltype(&Way::template run<float, 1>) {
  const bool is_vector = unit_bytes == 16;
  switch (dtype) {
    case DType::i32: return Way::template run<std::uint32_t, 1>;
    case DType::i64: return Way::template run<std::uint64_t, 1>;
    case DType::c64: return is_vector ? Way::template run<float, 4> : Way::template run<float, 2>;
    case DType::c128: return Way::template run<double, 2>;
    default:
      return with_real_type(dtype, [&](auto element) {
        using T = decltype(element);
        return is_vector ? &Way::template run<T, per_vector<T>> : &Way::template run<T, 1>;
      });
  }
}

}  // namespace

Launcher<SumParams> sorted_sums_launcher(DType dtype, int unit_bytes) {
  return sums_launcher<SortedSums>(dtype, unit_bytes);
}

Launcher<MatrixParams> searched_sums_launcher(DType dtype, int unit_bytes) {
  return sums_launcher<SearchedSums>(dtype, unit_bytes);
}

}  // namespace gemmet::detail::cuda::kernels
