// A scatter that adds. One thread sums all that goes to a unit of out, in an order that only the
// indices decide, and rounds once.

#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/indexing/units.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// The loads that a thread has in flight.
constexpr int addend_batch = 4;

/// The accumulators of a unit of `Count` parts. Integers are unsigned, so that they wrap.
template <class T, int Count>
struct UnitSum {
  using Real = Accumulator<T>;
  using Unit = Chunk<T, Count>;
  using Sums = Chunk<Real, Count>;

  /// Minus zero, which alone leaves every addend as it is.
  __device__ __forceinline__ UnitSum() {
#pragma unroll
    for (Real& sum : sums.values) sum = static_cast<Real>(-0.0);
  }

  /// Adds the first `count` of the chunks at these offsets.
  template <class Addend>
  __device__ __forceinline__ void add(const Addend* data,
                                      const std::int64_t (&offsets)[addend_batch], int count) {
    Addend addends[addend_batch];
#pragma unroll
    for (int i = 0; i < addend_batch; ++i) {
      if (i < count) addends[i] = data[offsets[i]];
    }
#pragma unroll
    for (int i = 0; i < addend_batch; ++i) {
      if (i >= count) break;
#pragma unroll
      for (int part = 0; part < Count; ++part) {
        sums.values[part] += static_cast<Real>(addends[i].values[part]);
      }
    }
  }

  __device__ __forceinline__ Unit added_to(Unit old, const IndexingParams& params) const {
    Real results[Count];
#pragma unroll
    for (int part = 0; part < Count; ++part) {
      const bool flips = sizeof(T) > 2 && part % 2 == 1 && params.signs[1] != 0;
      results[part] =
          static_cast<Real>(old.values[part]) + (flips ? -sums.values[part] : sums.values[part]);
    }
    return narrowed<T>(results);
  }

  Sums sums;
};

/// The end of the run that starts at `begin`, by galloping and then bisection.
__device__ __forceinline__ int end_of_run(const SumParams& params, int begin, std::uint64_t index) {
  const auto count = static_cast<int>(params.positions.count);
  const auto is_in_run = [&](int at) {
    return params.keys[0][at] >> params.position_bits == index;
  };
  int last = begin;
  int step = 1;
  for (; step < count - last && is_in_run(last + step); step *= 2) last += step;
  while ((step /= 2) > 0) {
    if (step < count - last && is_in_run(last + step)) last += step;
  }
  return last + 1;
}

/// Sums the keys from `at` up to `end`, by the largest windows that fit, up to level `top`.
template <class T, int Count>
__device__ __forceinline__ UnitSum<T, Count> sum_of_keys(const SumParams& params, int at, int end,
                                                         int top, std::int64_t column,
                                                         std::int64_t in_slices) {
  using Sum = UnitSum<T, Count>;
  Sum sum;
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
      for (int i = 0; i < addend_batch; ++i)
        offsets[i] = ((first + i) * params.columns.count) + column;
      sum.add(static_cast<const typename Sum::Sums*>(params.window_sums[level]), offsets, count);
    } else {
      const std::uint64_t mask = (std::uint64_t{1} << params.position_bits) - 1;
#pragma unroll
      for (int i = 0; i < addend_batch; ++i)
        offsets[i] = params.keys[0][min(at + i, end - 1)] & mask;
#pragma unroll
      for (std::int64_t& offset : offsets) {
        offset = in_slices + (params.positions.rank > 1
                                  ? params.positions.offsets(offset).slices
                                  : offset * params.positions.dims[0].strides.slices);
      }
      sum.add(static_cast<const typename Sum::Unit*>(params.slices), offsets, count);
    }
    at += count << bits;
  }
  return sum;
}

/// A level above 0 sums its windows. Level 0 comes last, and adds each run to out. `fastest` is the
/// number of columns, or of the level's windows if the positions are inner.
template <class T, int Count>
__global__ void __launch_bounds__(block_threads)
    sorted_sums_kernel(const __grid_constant__ SumParams params, int level, const Divisor fastest) {
  using Sum = UnitSum<T, Count>;
  std::int64_t slow = global_thread_index();
  const std::int64_t fast = fastest.divmod(slow);
  const std::int64_t window = params.positions_are_inner ? fast : slow;
  const std::int64_t column = params.positions_are_inner ? slow : fast;
  const int bits = params.window_bits[level];
  pdl_wait_and_trigger();
  if (column >= params.columns.count || window >= params.positions.count >> bits) return;

  const int begin = static_cast<int>(window) << bits;
  int end = begin + (1 << bits);
  const std::uint64_t index = params.keys[0][begin] >> params.position_bits;
  const std::uint64_t other =
      params.keys[0][level > 0 ? end - 1 : max(begin - 1, 0)] >> params.position_bits;
  const bool has_work = level > 0 ? other == index : begin == 0 || other != index;
  if (!has_work || index == static_cast<std::uint64_t>(params.bound)) return;
  const SlicePlace<std::int64_t> place = params.columns.offsets(column);
  auto* const out = static_cast<typename Sum::Unit*>(params.table) + place.table +
                    (static_cast<std::int64_t>(index) * params.axis_stride);
  typename Sum::Unit old;
  if (level == 0) {
    old = *out;
    end = end_of_run(params, begin, index);
  }
  const Sum sum = sum_of_keys<T, Count>(params, begin, end, level > 0 ? level - 1 : params.levels,
                                        column, place.slices);
  if (level == 0) {
    *out = sum.added_to(old, params);
  } else {
    static_cast<typename Sum::Sums*>(
        params.window_sums[level])[(window * params.columns.count) + column] = sum.sums;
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
  *out = sum.added_to(*out, params);
}

struct SortedSums {
  template <class T, int Count>
  static cudaError_t run(const SumParams& params, const Target& target, cudaStream_t stream) {
    cudaError_t status = sort_keys(params, target, stream);
    for (int step = 1; status == cudaSuccess && step <= params.levels + 1; ++step) {
      const int level = step > params.levels ? 0 : step;
      const std::int64_t windows = params.positions.count >> params.window_bits[level];
      status = launch(sorted_sums_kernel<T, Count>,
                      grid_for_threads(windows * params.columns.count), 0, target, stream, params,
                      level, Divisor{params.positions_are_inner ? windows : params.columns.count});
    }
    return status;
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
