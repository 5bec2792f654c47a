#include "backends/cpu/pool/resampling_rows.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "backends/cpu/common/simd.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

using Axis = ResamplingAxis<std::int64_t>;

/// In the place of a mark's type.
struct Unmarked {};

/// A row of the source, as it bears on one of the target.
template <class Real>
struct SourceRow {
  std::int64_t source;
  std::int64_t marks;
  Real weight;
  Real divisor;
  /// Of its first tap or pixel.
  std::int64_t mark;
};

/// Walks the source's rows that reach one of the target's.
template <class Real>
class SourceRows {
 public:
  SourceRows(const Resampling& work, std::int64_t slice, std::int64_t y)
      : work_(work),
        slice_(slice),
        y_(y),
        depth_(work.axes[0].range(slice)),
        height_(work.axes[1].range(y)) {}

  template <class Visit>
  GEMMET_INLINE void for_each(const Visit& visit) const {
    const auto& [slices, rows, columns] = work_.axes;
    const Weights weights = work_.weights;
    for (std::int64_t d = depth_.begin; d < depth_.end; ++d) {
      if (!slices.reaches(slices.distance(slice_, d))) continue;
      for (std::int64_t h = height_.begin; h < height_.end; ++h) {
        if (!rows.reaches(rows.distance(y_, h))) continue;
        const std::int64_t outer = rows.mark(weights, slices.mark(weights, 0, slice_, d), y_, h);
        visit(SourceRow<Real>{
            work_.offset(&ResamplingStrides::source, {d, h, 0}),
            work_.offset(&ResamplingStrides::marks, {d, h, 0}),
            slices.weight<Real>(weights, slice_, d) * rows.weight<Real>(weights, y_, h),
            static_cast<Real>(slices.divisor(d)) * static_cast<Real>(rows.divisor(h)),
            outer * (weights == Weights::tap ? columns.taps : columns.targets)});
      }
    }
  }

 private:
  const Resampling& work_;
  std::int64_t slice_;
  std::int64_t y_;
  Axis::Range depth_;
  Axis::Range height_;
};

/// The source's elements from `offset` on, in place or in `buffer`.
template <class Real>
GEMMET_INLINE const Real* loaded(const ResamplingTask& task, std::int64_t offset,
                                 std::int64_t stride, std::int64_t count, RowBuffer& buffer) {
  const std::byte* const first =
      static_cast<const std::byte*>(task.work.source) + (offset * task.element_bytes);
  if (stride == 1 && task.element_bytes == sizeof(Real)) {
    return reinterpret_cast<const Real*>(first);
  }
  task.load(first, stride, count, buffer.data());
  return reinterpret_cast<const Real*>(buffer.data());
}

/// The sums of a run of the target's elements, in place or in a buffer.
template <class Real>
class Sums {
 public:
  GEMMET_INLINE Sums(const ResamplingTask& task, std::int64_t offset, std::int64_t stride,
                     std::int64_t count)
      : task_(task),
        first_(static_cast<std::byte*>(task.work.target) + (offset * task.element_bytes)),
        stride_(stride),
        count_(count),
        is_in_place_(stride == 1 && task.element_bytes == sizeof(Real)) {
    std::fill_n(data(), count, task.work.is_forward ? -Real{0} : Real{0});
  }
  GEMMET_INLINE Real* data() {
    return reinterpret_cast<Real*>(is_in_place_ ? first_ : buffer_.data());
  }
  GEMMET_INLINE void store() {
    if (!is_in_place_) task_.store(buffer_.data(), count_, first_, stride_);
  }

 private:
  RowBuffer buffer_;
  const ResamplingTask& task_;
  std::byte* first_;
  std::int64_t stride_;
  std::int64_t count_;
  bool is_in_place_;
};

template <class Real, class Mark>
GEMMET_INLINE void add_marked(Real* sums, const Real* values, const Mark* marks,
                              std::int64_t stride, std::int64_t count, std::int64_t own) {
  // i32 indices need not reach every pixel of a huge image.
  if (own != static_cast<Mark>(own)) return;
  if (stride == 1) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      const Real value = values[i];
      sums[i] += marks[i] == static_cast<Mark>(own) ? value : 0;
    }
  } else {
    for (std::int64_t i = 0; i < count; ++i) sums[i] += marks[i * stride] == own ? values[i] : 0;
  }
}

/// Some channels of one pixel, whose first has the offsets `plane`.
template <class Real, class Mark>
GEMMET_INLINE void sum_pixel(const ResamplingTask& task, const SourceRows<Real>& rows,
                             const ResamplingStrides& plane, std::int64_t column,
                             std::int64_t count, Real* sums) {
  const Resampling& work = task.work;
  const Axis& columns = work.axes[2];
  const Axis::Range width = columns.range(column);
  RowBuffer buffer;
  rows.for_each([&](const SourceRow<Real>& row) __attribute__((always_inline)) {
    for (std::int64_t w = width.begin; w < width.end; ++w) {
      if (!columns.reaches(columns.distance(column, w))) continue;
      const Real* const values =
          loaded<Real>(task, plane.source + row.source + (w * work.strides[2].source),
                       work.channel_strides.source, count, buffer);
      if constexpr (!std::is_same_v<Mark, Unmarked>) {
        add_marked(sums, values,
                   static_cast<const Mark*>(work.marks) +
                       (plane.marks + row.marks + (w * work.strides[2].marks)),
                   work.channel_strides.marks, count,
                   row.mark + columns.mark(work.weights, 0, column, w));
      } else if (work.weights == Weights::average) {
        const Real divisor = row.divisor * static_cast<Real>(columns.divisor(w));
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) sums[i] += values[i] / divisor;
      } else {
        const Real weight = row.weight * columns.weight<Real>(work.weights, column, w);
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) sums[i] += values[i] * weight;
      }
    }
  });
}

template <class Real, class Mark>
GEMMET_INLINE void resample_channels(const ResamplingTask* task) {
  const Resampling& work = task->work;
  const Dims shape{work.images, work.axes[0].targets, work.axes[1].targets};
  Dims row = index_at(task->begin, shape);
  for (std::int64_t left = task->end - task->begin; left > 0; --left, advance(row, shape)) {
    const SourceRows<Real> rows{work, row[1], row[2]};
    for (std::int64_t column = 0; column < work.axes[2].targets; ++column) {
      const std::int64_t pixel = work.offset(&ResamplingStrides::target, {row[1], row[2], column});
      for (std::int64_t channel = 0; channel < work.channels; channel += row_capacity) {
        const std::int64_t count = std::min(row_capacity, work.channels - channel);
        const ResamplingStrides plane = plane_of(work, row[0], channel);
        Sums<Real> sums{*task, plane.target + pixel, work.channel_strides.target, count};
        sum_pixel<Real, Mark>(*task, rows, plane, column, count, sums.data());
        sums.store();
      }
    }
  }
}

/// A strip of the target's columns, and the pairs of a source and a target within it. They are the
/// same in every row.
template <class Real>
struct Strip {
  static constexpr std::int64_t most_pairs = 4 * row_capacity;

  struct Pair {
    std::uint16_t source;
    std::uint16_t target;
    Real weight;
    std::int64_t mark;
  };

  /// Takes as many columns as fit.
  Strip(const Resampling& work, std::int64_t column)
      : first_target(column), first_source(work.axes[2].range(column).begin) {
    const Axis& axis = work.axes[2];
    for (; column < axis.targets && targets < row_capacity; ++column, ++targets) {
      const auto [begin, end] = axis.range(column);
      if (end - first_source > row_capacity || pair_count + (end - begin) > most_pairs) break;
      sources = end - first_source;
      for (std::int64_t source = begin; source < end; ++source) {
        if (!axis.reaches(axis.distance(column, source))) continue;
        pairs[pair_count++] = {static_cast<std::uint16_t>(source - first_source),
                               static_cast<std::uint16_t>(targets),
                               axis.weight<Real>(work.weights, column, source),
                               axis.mark(work.weights, 0, column, source)};
      }
    }
    for (std::int64_t i = 0; i < sources; ++i) {
      divisors[i] = static_cast<Real>(axis.divisor(first_source + i));
    }
  }

  std::int64_t first_target;
  std::int64_t first_source;
  std::int64_t targets = 0;
  std::int64_t sources = 0;
  std::int64_t pair_count = 0;
  Pair pairs[most_pairs];
  Real divisors[row_capacity];
};

/// Without marks the rows are summed first, in vectors, so that the pairs are walked only once.
template <class Real, class Mark>
GEMMET_INLINE void sum_strip(const ResamplingTask& task, const SourceRows<Real>& rows,
                             const ResamplingStrides& plane, const Strip<Real>& strip, Real* sums) {
  constexpr bool has_marks = !std::is_same_v<Mark, Unmarked>;
  const Resampling& work = task.work;
  const ResamplingStrides step = work.strides[2];
  const std::span pairs{strip.pairs, static_cast<std::size_t>(strip.pair_count)};
  const std::int64_t count = strip.sources;
  RowBuffer buffer;
  [[maybe_unused]] Real line[row_capacity];
  if constexpr (!has_marks) std::fill_n(line, count, -Real{0});
  rows.for_each([&](const SourceRow<Real>& row) __attribute__((always_inline)) {
    const Real* const values =
        loaded<Real>(task, plane.source + row.source + (strip.first_source * step.source),
                     step.source, count, buffer);
    if constexpr (has_marks) {
      const Mark* const marks = static_cast<const Mark*>(work.marks) +
                                (plane.marks + row.marks + (strip.first_source * step.marks));
      // A mask, since a branch would be mispredicted.
      using Bits = std::conditional_t<sizeof(Real) == 4, std::uint32_t, std::uint64_t>;
      for (const auto& pair : pairs) {
        const Bits is_own = marks[pair.source * step.marks] == row.mark + pair.mark;
        sums[pair.target] +=
            std::bit_cast<Real>(std::bit_cast<Bits>(values[pair.source]) & -is_own);
      }
      // NOLINTNEXTLINE(bugprone-branch-clone): the check cannot see into OpenMP's loops
    } else if (work.weights == Weights::average) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) {
        line[i] += values[i] / (row.divisor * strip.divisors[i]);
      }
    } else {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) line[i] += values[i] * row.weight;
    }
  });
  if constexpr (!has_marks) {
    for (const auto& pair : pairs) sums[pair.target] += line[pair.source] * pair.weight;
  }
}

template <class Real, class Mark>
GEMMET_INLINE void resample_rows(const ResamplingTask* task) {
  const Resampling& work = task->work;
  const Dims shape{work.images, work.channels, work.axes[0].targets, work.axes[1].targets};
  for (std::int64_t column = 0; column < work.axes[2].targets;) {
    const Strip<Real> strip{work, column};
    Dims row = index_at(task->begin, shape);
    for (std::int64_t left = task->end - task->begin; left > 0; --left, advance(row, shape)) {
      const ResamplingStrides plane = plane_of(work, row[0], row[1]);
      Sums<Real> sums{
          *task, plane.target + work.offset(&ResamplingStrides::target, {row[2], row[3], column}),
          work.strides[2].target, strip.targets};
      if (strip.pair_count > 0) {
        sum_strip<Real, Mark>(*task, {work, row[2], row[3]}, plane, strip, sums.data());
      }
      sums.store();
    }
    column += strip.targets;
  }
}

/// `pick(Real{}, Mark{})`.
template <class Pick>
ResamplingKernel with_types(const ResamplingProblem& problem, const Pick& pick) {
  if (problem.work.weights == Weights::search || !problem.has_short_sums()) return nullptr;
  const auto with = [&](auto real) -> ResamplingKernel {
    if (!problem.work.has_marks()) return pick(real, Unmarked{});
    if (problem.marks.dtype == DType::u8) return pick(real, std::uint8_t{});
    if (problem.marks.dtype == DType::i32) return pick(real, std::int32_t{});
    return pick(real, std::int64_t{});
  };
  if (problem.target.dtype == DType::f64) return with(double{});
  return with(float{});
}

}  // namespace

ResamplingKernel channel_resampler(const ResamplingProblem& problem) {
  return with_types(problem, []<class Real, class Mark>(Real, Mark) -> ResamplingKernel {
    if constexpr (sizeof(Real) == 4) return dispatch_avx2<resample_channels<Real, Mark>>();
    return resample_channels<Real, Mark>;
  });
}

ResamplingKernel row_resampler(const ResamplingProblem& problem) {
  const Axis& axis = problem.work.axes[2];
  if (std::min((axis.reach / axis.pitch) + 1, axis.sources) > row_capacity) return nullptr;
  return with_types(problem, []<class Real, class Mark>(Real, Mark) -> ResamplingKernel {
    return resample_rows<Real, Mark>;
  });
}

}  // namespace gemmet::detail::cpu
