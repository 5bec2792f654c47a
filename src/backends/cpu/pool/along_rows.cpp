#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/pool/reducer.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Reduces `taps` taps into each of `count` outputs. Constants let the usual windows be vectorised.
template <class R, int Taps = 0, int Stride = 0>
GEMMET_INLINE void slide(const typename R::Real* row, const WindowAxis& window, std::int64_t taps,
                         std::int64_t count, typename R::Real* accumulators) {
  if constexpr (Taps > 0) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      auto value = row[i * Stride];
      for (int tap = 1; tap < Taps; ++tap) value = R::combine(value, row[(i * Stride) + tap]);
      accumulators[i] = value;
    }
  } else if (taps > 2 * count && window.dilation == 1) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::array<typename R::Real, 16> lanes;
      lanes.fill(R::identity);
      const auto* const first = row + (i * window.stride);
      const std::int64_t whole = taps - (taps % 16);
      for (std::int64_t tap = 0; tap < whole; tap += 16) {
#pragma omp simd
        for (int lane = 0; lane < 16; ++lane) {
          lanes[lane] = R::combine(lanes[lane], first[tap + lane]);
        }
      }
      auto total = R::identity;
      for (std::int64_t tap = whole; tap < taps; ++tap) total = R::combine(total, first[tap]);
      for (const auto lane : lanes) total = R::combine(total, lane);
      accumulators[i] = R::combine(accumulators[i], total);
    }
  } else {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const auto* const first = row + (tap * window.dilation);
      for (std::int64_t i = 0; i < count; ++i) {
        accumulators[i] = R::combine(accumulators[i], first[i * window.stride]);
      }
    }
  }
}

/// Reduces the window's rows into one, with `identity` for padding, and slides along that.
template <class R>
GEMMET_INLINE void reduce_columns(const PoolRowTask& task, std::int64_t start, std::int64_t taps,
                                  std::int64_t count, bool is_whole,
                                  typename R::Real* accumulators) {
  using Real = typename R::Real;
  const PoolingAxis& columns = task.params.axes[2];
  WindowAxis window = columns.window;
  window.taps = taps;
  const std::int64_t span = window.span(count);
  const std::int64_t begin = std::clamp<std::int64_t>(-start, 0, span);
  const std::int64_t end = std::clamp(columns.size - start, begin, span);
  alignas(64) std::array<Real, row_capacity> row;
  std::fill(row.data(), row.data() + begin, R::identity);
  std::fill(row.data() + end, row.data() + span, R::identity);
  RowReducer<R> reducer{task.params, columns.strides.x, end - begin, row.data() + begin};
  const std::int64_t offset = (start + begin) * columns.strides.x * task.params.element_bytes;
  for (std::int64_t plane = 0; plane < task.depth.count && begin < end; ++plane) {
    for (std::int64_t y = 0; y < task.height.count; ++y) {
      reducer.add(task.row(plane, y) + offset);
    }
  }
  reducer.flush();
  const auto is = [&](int own_taps, int stride) {
    return is_whole && window.dilation == 1 && taps == own_taps && window.stride == stride;
  };
  if (is(2, 2)) return slide<R, 2, 2>(row.data(), window, taps, count, accumulators);
  if (is(3, 2)) return slide<R, 3, 2>(row.data(), window, taps, count, accumulators);
  if (is(3, 1)) return slide<R, 3, 1>(row.data(), window, taps, count, accumulators);
  if (is_whole) std::fill(accumulators, accumulators + count, R::identity);
  slide<R>(row.data(), window, taps, count, accumulators);
}

/// Divides the `count` sums from `column` on by their windows' sizes.
template <class Real>
GEMMET_INLINE void divide_sums(const PoolRowTask& task, std::int64_t column, std::int64_t count,
                               Real* accumulators) {
  const RowPoolParams& params = task.params;
  const PoolingAxis& columns = params.axes[2];
  const WindowAxis& window = columns.window;
  const auto area = static_cast<Real>(task.depth.divisor * task.height.divisor);
  // Only windows at the two ends have another divisor.
  const auto divide_if_clipped = [&](std::int64_t i) {
    const std::int64_t divisor = Taps{columns, column + i, params.counts_padding}.divisor;
    if (divisor != window.taps) accumulators[i] /= area * static_cast<Real>(divisor);
    return divisor != window.taps;
  };
  std::int64_t left = 0;
  std::int64_t right = count;
  while (left < right && divide_if_clipped(left)) ++left;
  while (right > left && divide_if_clipped(right - 1)) --right;
  const Real whole = area * static_cast<Real>(window.taps);
  for (std::int64_t i = left; i < right; ++i) accumulators[i] /= whole;
}

template <class R>
GEMMET_INLINE void along_rows(const PoolRowTask* given) {
  const PoolRowTask& task = *given;
  using Real = typename R::Real;
  const RowPoolParams& params = task.params;
  const PoolingAxis& columns = params.axes[2];
  const WindowAxis& window = columns.window;
  const std::int64_t extent = window.span();
  const bool fits = extent <= row_capacity;
  const std::int64_t run = fits ? ((row_capacity - extent) / window.stride) + 1 : 1;
  RowBuffer buffer;
  for (std::int64_t column = 0; column < columns.outputs; column += run) {
    const std::int64_t count = std::min(run, columns.outputs - column);
    std::byte* const out = task.out + (column * columns.strides.out * params.element_bytes);
    Real* const accumulators =
        reinterpret_cast<Real*>(params.writes_in_place ? out : buffer.data());
    // A window that outgrows the buffer is reduced in parts, which skip the padding.
    const Taps width{columns, column, false};
    const std::int64_t start = fits ? (column * window.stride) - window.before : width.first;
    const std::int64_t taps = fits ? window.taps : width.count;
    const std::int64_t part = fits ? taps : divide_up(row_capacity, window.dilation);
    CompensatedSum<Real> partials;
    for (std::int64_t tap = 0; tap < taps; tap += part) {
      if (!fits && (tap == 0 || !R::is_max)) accumulators[0] = R::identity;
      reduce_columns<R>(task, start + (tap * window.dilation), std::min(part, taps - tap), count,
                        fits, accumulators);
      if (fits || R::is_max) continue;
      partials.add(accumulators[0]);
      accumulators[0] = partials.value();
    }
    if constexpr (!R::is_max) divide_sums(task, column, count, accumulators);
    if (!params.writes_in_place) params.store(buffer.data(), count, out, columns.strides.out);
  }
}

}  // namespace

Offer pool_along_rows(const PoolProblem& problem, const Planner& /*planner*/) {
  Pooling pooling = pooling_of(problem);
  // An image of one column is better walked as one row.
  if (pooling.axes[2].size == 1 && pooling.axes[2].outputs == 1 &&
      (!problem.taps || pooling.axes[2].window.taps == 1)) {
    std::swap(pooling.axes[1], pooling.axes[2]);
  }
  const PoolRowKernel kernel = problem.finds_places()
                                   ? argmax_kernel(problem.x.dtype)
                                   : with_reducer(problem, []<class R>(R /*reducer*/) {
                                       return dispatch_avx2<along_rows<R>>();
                                     });
  return offer_row_pooling(problem, pooling, VectorAxis::width, kernel);
}

}  // namespace gemmet::detail::cpu
