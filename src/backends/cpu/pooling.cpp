// Pooling, as folds of lines: along channels where those are contiguous, and else along rows.

#include "plan/pooling.hpp"

#include <cmath>
#include <limits>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/convert.hpp"
#include "backends/cpu/overflow.hpp"
#include "backends/cpu/simd.hpp"
#include "backends/cpu/taps.hpp"
#include "core/compensated_sum.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class Number, bool IsMax>
struct Fold {
  using Real = Number;
  static constexpr bool is_max = IsMax;
  static constexpr Real nothing = IsMax ? -std::numeric_limits<Real>::infinity() : 0;

  GEMMET_INLINE static Real of(Real held, Real value) {
    if constexpr (!IsMax) return held + value;
    const Real larger = value > held ? value : held;
    return std::isnan(value) ? value : larger;
  }
};

struct Work : Pooling {
  Widen read;
  Narrow write;
  /// Whether lines of x and of out can be used where they lie.
  bool reads_in_place;
  bool writes_in_place;
  std::int64_t element_bytes;
  DType index_dtype;
};

/// One row of out: in one channel, or in all.
struct Job {
  const Work& work;
  const std::byte* x;
  std::byte* out;
  std::byte* indices;
  Taps depth;
  Taps height;

  const std::byte* row(std::int64_t plane, std::int64_t line) const {
    const auto offset = [](const PoolingAxis& axis, const Taps& taps, std::int64_t tap) {
      return (taps.first + (tap * axis.window.dilation)) * axis.strides.a;
    };
    return x + ((offset(work.axes[0], depth, plane) + offset(work.axes[1], height, line)) *
                work.element_bytes);
  }
};

/// Folds any number of lines into `held`, several in a pass.
template <class F>
class Folder {
 public:
  using Real = typename F::Real;

  Folder(const Work& work, std::int64_t stride, std::int64_t count, Real* held)
      : work_(work), stride_(stride), count_(count), held_(held) {}

  GEMMET_INLINE void add(const std::byte* line) {
    if (waiting_ == lines_.size()) make_room();
    if (work_.reads_in_place) {
      // Short lines are too far apart in the code for the processor to run ahead by itself.
      constexpr std::int64_t ahead = 2048;
      for (std::int64_t at = 0; at < count_ * std::int64_t{sizeof(Real)}; at += 64) {
        __builtin_prefetch(line + ahead + at);
      }
    } else {
      work_.read(line, stride_, count_, buffers_[waiting_].data());
      line = buffers_[waiting_].data();
    }
    lines_[waiting_++] = reinterpret_cast<const Real*>(line);
  }

  GEMMET_INLINE void flush() {
    if (waiting_ == 1) pass<1>();
    if (waiting_ == 2) pass<2>();
    if (waiting_ == 3) pass<3>();
    if (waiting_ == 4) pass<4>();
    if (waiting_ == 5) pass<5>();
    if (!parts_) return;
    for (std::int64_t i = 0; i < count_; ++i) held_[i] += (*parts_)[i].value();
  }

 private:
  static constexpr std::size_t most_lines = 5;
  static constexpr std::int64_t passes_per_part = 32;

  GEMMET_INLINE void make_room() {
    pass<most_lines>();
    lines_[0] = held_;
    waiting_ = 1;
    // A long sum goes by parts, or its last terms would be lost beside its total.
    if (F::is_max || ++passes_ % passes_per_part != 0) return;
    auto& parts = parts_ ? *parts_ : parts_.emplace();
    for (std::int64_t i = 0; i < count_; ++i) parts[i].add(held_[i]);
    waiting_ = 0;
  }

  template <std::size_t Count>
  GEMMET_INLINE void pass() {
    std::array<const Real*, Count> lines;
    for (std::size_t line = 0; line < Count; ++line) lines[line] = lines_[line];
    Real* const held = held_;
    const std::int64_t count = count_;
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      Real value = lines[0][i];
      for (std::size_t line = 1; line < Count; ++line) value = F::of(value, lines[line][i]);
      held[i] = value;
    }
  }

  const Work& work_;
  std::int64_t stride_;
  std::int64_t count_;
  Real* held_;
  std::size_t waiting_ = 0;
  std::array<const Real*, most_lines> lines_{};
  std::array<LineBuffer, most_lines> buffers_;
  std::int64_t passes_ = 0;
  std::optional<std::array<CompensatedSum<Real>, line_capacity>> parts_;
};

template <class F>
GEMMET_INLINE void along_channels(const Job& job) {
  using Real = typename F::Real;
  const Work& work = job.work;
  const PoolingAxis& columns = work.axes[2];
  const std::int64_t bytes = work.element_bytes;
  const std::int64_t tap_bytes = columns.window.dilation * columns.strides.a * bytes;
  LineBuffer buffer;
  for (std::int64_t column = 0; column < columns.outputs; ++column) {
    const Taps width{columns, column, work.counts_padding};
    for (std::int64_t channel = 0; channel < work.channels; channel += line_capacity) {
      const std::int64_t count = std::min(line_capacity, work.channels - channel);
      const std::int64_t start =
          ((width.first * columns.strides.a) + (channel * work.channel_strides.a)) * bytes;
      std::byte* const out =
          job.out +
          (((column * columns.strides.out) + (channel * work.channel_strides.out)) * bytes);
      Real* const held = reinterpret_cast<Real*>(work.writes_in_place ? out : buffer.data());
      Folder<F> folder{work, work.channel_strides.a, count, held};
      for (std::int64_t plane = 0; plane < job.depth.count; ++plane) {
        for (std::int64_t line = 0; line < job.height.count; ++line) {
          const std::byte* const first = job.row(plane, line) + start;
          for (std::int64_t tap = 0; tap < width.count; ++tap) {
            folder.add(first + (tap * tap_bytes));
          }
        }
      }
      folder.flush();
      if constexpr (!F::is_max) {
        const Real divisor = static_cast<Real>(job.depth.divisor * job.height.divisor) *
                             static_cast<Real>(width.divisor);
        for (std::int64_t i = 0; i < count; ++i) held[i] /= divisor;
      }
      if (!work.writes_in_place) work.write(buffer.data(), count, out, work.channel_strides.out);
    }
  }
}

/// Folds `taps` taps into each of `count` outputs. Constants let the usual windows be vectorised.
template <class F, int Taps = 0, int Stride = 0>
GEMMET_INLINE void slide(const typename F::Real* row, const WindowAxis& window, std::int64_t taps,
                         std::int64_t count, typename F::Real* held) {
  if constexpr (Taps > 0) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      auto value = row[i * Stride];
      for (int tap = 1; tap < Taps; ++tap) value = F::of(value, row[(i * Stride) + tap]);
      held[i] = value;
    }
  } else if (taps > 2 * count && window.dilation == 1) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::array<typename F::Real, 16> lanes;
      lanes.fill(F::nothing);
      const auto* const first = row + (i * window.stride);
      const std::int64_t whole = taps - (taps % 16);
      for (std::int64_t tap = 0; tap < whole; tap += 16) {
#pragma omp simd
        for (int lane = 0; lane < 16; ++lane) lanes[lane] = F::of(lanes[lane], first[tap + lane]);
      }
      auto total = F::nothing;
      for (std::int64_t tap = whole; tap < taps; ++tap) total = F::of(total, first[tap]);
      for (const auto lane : lanes) total = F::of(total, lane);
      held[i] = F::of(held[i], total);
    }
  } else {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const auto* const first = row + (tap * window.dilation);
      for (std::int64_t i = 0; i < count; ++i) held[i] = F::of(held[i], first[i * window.stride]);
    }
  }
}

/// Folds the window's rows into one, with `nothing` for padding, and slides along that.
template <class F>
GEMMET_INLINE void fold_columns(const Job& job, std::int64_t start, std::int64_t taps,
                                std::int64_t count, bool is_whole, typename F::Real* held) {
  using Real = typename F::Real;
  const PoolingAxis& columns = job.work.axes[2];
  const WindowAxis& window = columns.window;
  const std::int64_t span = ((count - 1) * window.stride) + ((taps - 1) * window.dilation) + 1;
  const std::int64_t begin = std::clamp<std::int64_t>(-start, 0, span);
  const std::int64_t end = std::clamp(columns.size - start, begin, span);
  alignas(64) std::array<Real, line_capacity> row;
  std::fill(row.data(), row.data() + begin, F::nothing);
  std::fill(row.data() + end, row.data() + span, F::nothing);
  Folder<F> folder{job.work, columns.strides.a, end - begin, row.data() + begin};
  const std::int64_t offset = (start + begin) * columns.strides.a * job.work.element_bytes;
  for (std::int64_t plane = 0; plane < job.depth.count && begin < end; ++plane) {
    for (std::int64_t line = 0; line < job.height.count; ++line) {
      folder.add(job.row(plane, line) + offset);
    }
  }
  folder.flush();
  const auto is = [&](int own_taps, int stride) {
    return is_whole && window.dilation == 1 && taps == own_taps && window.stride == stride;
  };
  if (is(2, 2)) return slide<F, 2, 2>(row.data(), window, taps, count, held);
  if (is(3, 2)) return slide<F, 3, 2>(row.data(), window, taps, count, held);
  if (is(3, 1)) return slide<F, 3, 1>(row.data(), window, taps, count, held);
  if (is_whole) std::fill(held, held + count, F::nothing);
  slide<F>(row.data(), window, taps, count, held);
}

/// Makes averages of the `count` sums from `column` on.
template <class Real>
GEMMET_INLINE void divide_sums(const Job& job, std::int64_t column, std::int64_t count,
                               Real* held) {
  const Work& work = job.work;
  const PoolingAxis& columns = work.axes[2];
  const WindowAxis& window = columns.window;
  const auto area = static_cast<Real>(job.depth.divisor * job.height.divisor);
  // Only windows at the two ends have another divisor.
  const auto divide_if_cut = [&](std::int64_t i) {
    const std::int64_t divisor = Taps{columns, column + i, work.counts_padding}.divisor;
    if (divisor != window.taps) held[i] /= area * static_cast<Real>(divisor);
    return divisor != window.taps;
  };
  std::int64_t left = 0;
  std::int64_t right = count;
  while (left < right && divide_if_cut(left)) ++left;
  while (right > left && divide_if_cut(right - 1)) --right;
  const Real whole = area * static_cast<Real>(window.taps);
  for (std::int64_t i = left; i < right; ++i) held[i] /= whole;
}

template <class F>
GEMMET_INLINE void along_rows(const Job& job) {
  using Real = typename F::Real;
  const Work& work = job.work;
  const PoolingAxis& columns = work.axes[2];
  const WindowAxis& window = columns.window;
  const std::int64_t extent = ((window.taps - 1) * window.dilation) + 1;
  const bool fits = extent <= line_capacity;
  const std::int64_t run = fits ? ((line_capacity - extent) / window.stride) + 1 : 1;
  LineBuffer buffer;
  for (std::int64_t column = 0; column < columns.outputs; column += run) {
    const std::int64_t count = std::min(run, columns.outputs - column);
    std::byte* const out = job.out + (column * columns.strides.out * work.element_bytes);
    Real* const held = reinterpret_cast<Real*>(work.writes_in_place ? out : buffer.data());
    // A window that outgrows the buffer goes by parts, and only over the image.
    const Taps width{columns, column, false};
    const std::int64_t start = fits ? (column * window.stride) - window.before : width.first;
    const std::int64_t taps = fits ? window.taps : width.count;
    const std::int64_t part = fits ? taps : divide_up(line_capacity, window.dilation);
    CompensatedSum<Real> parts;
    for (std::int64_t tap = 0; tap < taps; tap += part) {
      if (!fits && (tap == 0 || !F::is_max)) held[0] = F::nothing;
      fold_columns<F>(job, start + (tap * window.dilation), std::min(part, taps - tap), count, fits,
                      held);
      if (fits || F::is_max) continue;
      parts.add(held[0]);
      held[0] = parts.value();
    }
    if constexpr (!F::is_max) divide_sums(job, column, count, held);
    if (!work.writes_in_place) work.write(buffer.data(), count, out, columns.strides.out);
  }
}

/// Visits a window's taps in the order of their indices, so that the first of equals wins.
template <class Real>
GEMMET_INLINE void with_indices(const Job& job) {
  const Work& work = job.work;
  const auto& [planes, lines, columns] = work.axes;
  const auto pixel = [](const PoolingAxis& axis, const Taps& taps, std::int64_t tap) {
    return taps.first + (tap * axis.window.dilation);
  };
  std::array<Real, line_capacity> values;
  for (std::int64_t column = 0; column < columns.outputs; ++column) {
    const Taps width{columns, column, false};
    Real best = 0;
    std::int64_t index = -1;
    for (std::int64_t row = 0; row < job.depth.count * job.height.count; ++row) {
      const std::int64_t plane = row / job.height.count;
      const std::int64_t line = row % job.height.count;
      const std::int64_t row_start =
          ((pixel(planes, job.depth, plane) * lines.size) + pixel(lines, job.height, line)) *
          columns.size;
      for (std::int64_t tap = 0; tap < width.count; ++tap) {
        const std::int64_t at = pixel(columns, width, tap);
        if (tap % line_capacity == 0) {
          work.read(job.row(plane, line) + (at * columns.strides.a * work.element_bytes),
                    columns.window.dilation * columns.strides.a,
                    std::min(line_capacity, width.count - tap),
                    reinterpret_cast<std::byte*>(values.data()));
        }
        const Real value = values[static_cast<std::size_t>(tap % line_capacity)];
        if (index >= 0 && (std::isnan(best) || value <= best)) continue;
        best = value;
        index = row_start + at;
      }
    }
    work.write(reinterpret_cast<const std::byte*>(&best), 1,
               job.out + (column * columns.strides.out * work.element_bytes), 1);
    const std::int64_t offset = column * columns.strides.c;
    if (work.index_dtype == DType::i64) {
      reinterpret_cast<std::int64_t*>(job.indices)[offset] = index;
    } else {
      reinterpret_cast<std::int32_t*>(job.indices)[offset] = static_cast<std::int32_t>(index);
    }
  }
}

template <auto Body>
GEMMET_INLINE void by_pointer(const Job* job) {
  Body(*job);
}

template <class Real>
auto pooler(const Problem& problem, bool is_along_channels) {
  using Max = Fold<Real, true>;
  using Sum = Fold<Real, false>;
  if (problem.c) return by_pointer<with_indices<Real>>;
  if (problem.kind == Kind::max_pool) {
    return is_along_channels ? fastest<by_pointer<along_channels<Max>>>()
                             : fastest<by_pointer<along_rows<Max>>>();
  }
  return is_along_channels ? fastest<by_pointer<along_channels<Sum>>>()
                           : fastest<by_pointer<along_rows<Sum>>>();
}

class Pool final : public Plan {
 public:
  Pool(const Problem& problem, const Pooling& pooling, bool is_along_channels)
      : Plan(is_along_channels ? "along_channels" : "along_rows"),
        rows_{pooling.images, is_along_channels ? 1 : pooling.channels, pooling.axes[0].outputs,
              pooling.axes[1].outputs},
        cost_(count_of(problem.a.shape) / count_of(rows_)),
        guard_(problem) {
    const DType dtype = problem.a.dtype;
    const PerSlot<std::int64_t>& strides =
        is_along_channels ? pooling.channel_strides : pooling.axes[2].strides;
    const bool is_carrier = carrier_of(dtype) == dtype;
    work_ = {pooling,
             carrier_reader(problem.a),
             carrier_writer(carrier_of(dtype), problem.out),
             is_carrier && strides.a == 1,
             is_carrier && strides.out == 1,
             bytes_of(dtype),
             problem.c.dtype};
    pool_ = dtype == DType::f64 ? pooler<double>(problem, is_along_channels)
                                : pooler<float>(problem, is_along_channels);
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    guard_.run(arguments, count_of(rows_), cost_, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, rows_);
      for (std::int64_t row = begin; row < end; ++row, advance(index, rows_)) {
        const auto offset = [&](Slot slot, bool is_output) {
          return (index[0] * work_.image_strides[slot]) + (index[1] * work_.channel_strides[slot]) +
                 (is_output ? (index[2] * work_.axes[0].strides[slot]) +
                                  (index[3] * work_.axes[1].strides[slot])
                            : 0);
        };
        const Job job{work_,
                      arguments.data.a + (offset(Slot::a, false) * work_.element_bytes),
                      arguments.data.out + (offset(Slot::out, true) * work_.element_bytes),
                      arguments.data.c + (offset(Slot::c, true) * bytes_of(work_.index_dtype)),
                      {work_.axes[0], index[2], work_.counts_padding},
                      {work_.axes[1], index[3], work_.counts_padding}};
        pool_(&job);
      }
    });
  }

 private:
  Dims rows_;
  std::int64_t cost_;
  OverflowGuard guard_;
  Work work_{};
  void (*pool_)(const Job*) = nullptr;
};

}  // namespace

Offer pool_along_channels(const Problem& problem, const Planner& /*planner*/) {
  if (problem.c) return refusal("it finds no indices");
  return offer<Pool>(problem, pooling_of(problem), true);
}

Offer pool_along_rows(const Problem& problem, const Planner& /*planner*/) {
  Pooling pooling = pooling_of(problem);
  // An image of one column is better walked as one row.
  if (pooling.axes[2].size == 1 && pooling.axes[2].outputs == 1) {
    std::swap(pooling.axes[1], pooling.axes[2]);
  }
  return offer<Pool>(problem, pooling, false);
}

}  // namespace gemmet::detail::cpu
