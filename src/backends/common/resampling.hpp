#pragma once

// Resizing and the gradients of resizing and pooling, as one kind of gather: each pixel of the
// target is a weighted sum of a box of the source's, and the weights are separable. So no gradient
// needs atomics. C++17, for nvcc.

#include <cstdint>

#include "core/bad_index.hpp"
#include "core/compensated_sum.hpp"
#include "core/inline.hpp"

namespace gemmet::detail {

/// How much of a source pixel goes to a target pixel that it reaches.
enum class Weights : std::uint8_t {
  ones,
  linear,
  /// One over its window's divisor.
  average,
  /// All, if its mark names that pixel, and else nothing. The mark is a tap, an index, or found
  /// anew from x.
  tap,
  index,
  search,
};

struct ResamplingStrides {
  std::int64_t source = 0;
  std::int64_t marks = 0;
  std::int64_t target = 0;
};

/// Along one axis, target t lies at t * step + offset, and source s reaches from s * pitch to
/// s * pitch + reach. In pooling a source is a window, and positions count padded pixels. In
/// resizing they count fractions of a pixel, so that they are exact.
template <class Index>
struct ResamplingAxis {
  Index sources = 1;
  Index targets = 1;
  Index step = 1;
  Index offset = 0;
  Index pitch = 1;
  Index reach = 0;
  /// Of a window.
  Index taps = 1;
  Index dilation = 1;
  /// The positions that count in an average's divisor.
  Index counted_begin = 0;
  Index counted_end = 1;
  /// Whether the source is resizing's out.
  bool is_backward = false;

  GEMMET_INLINE Index position(Index target) const { return (target * step) + offset; }
  GEMMET_INLINE Index distance(Index target, Index source) const {
    return position(target) - (source * pitch);
  }
  GEMMET_INLINE bool reaches(Index distance) const {
    return distance >= 0 && distance <= reach && (dilation == 1 || distance % dilation == 0);
  }

  struct Range {
    Index begin;
    Index end;
  };
  /// The sources within reach of a target. `pitches` divides a number that is not negative.
  template <class Pitches>
  GEMMET_INLINE Range range(Index target, const Pitches& pitches) const {
    const Index at = position(target);
    const Index begin = at > reach ? pitches(at - reach + pitch - 1) : 0;
    const Index end = at < 0 ? 0 : pitches(at) + 1;
    return {begin < sources ? begin : sources, end < sources ? end : sources};
  }
  GEMMET_INLINE Range range(Index target) const {
    return range(target, [this](Index number) { return number / pitch; });
  }

  /// A linear weight is this over `unit()`: a tent, which stays at its peak beyond the centres of
  /// x's first and last pixels.
  GEMMET_INLINE Index unit() const { return (reach / 2) + 1; }
  GEMMET_INLINE Index tent(Index target, Index source) const {
    const Index off_peak = distance(target, source) - (reach / 2);
    const Index pixel = is_backward ? target : source;
    const Index last = (is_backward ? targets : sources) - 1;
    const Index rightwards = is_backward ? -off_peak : off_peak;
    if ((pixel == 0 && rightwards < 0) || (pixel == last && rightwards > 0)) return unit();
    return unit() - (off_peak < 0 ? -off_peak : off_peak);
  }
  template <class Real>
  GEMMET_INLINE Real weight(Weights weights, Index target, Index source) const {
    if (weights != Weights::linear) return 1;
    return static_cast<Real>(tent(target, source)) / static_cast<Real>(unit());
  }

  /// This axis's factor of an average's divisor.
  GEMMET_INLINE Index divisor(Index source) const {
    const Index begin = source * pitch;
    return (begin + taps < counted_end ? begin + taps : counted_end) -
           (begin > counted_begin ? begin : counted_begin);
  }

  /// Extends a row-major mark over the outer axes by this one, for a source that reaches a target.
  GEMMET_INLINE Index mark(Weights weights, Index outer, Index target, Index source) const {
    if (weights != Weights::tap) return (outer * targets) + target;
    const Index along = distance(target, source);
    return (outer * taps) + (dilation == 1 ? along : along / dilation);
  }
};

struct Resampling {
  const void* source = nullptr;
  /// The taps, the indices or x.
  const void* marks = nullptr;
  void* target = nullptr;
  Weights weights = Weights::ones;
  int mark_bytes = 0;
  /// Taps and indices are below this.
  std::int64_t mark_count = 0;
  /// Whether every target has a source. Sums then start at -0, so that a copy keeps a zero's sign.
  bool is_forward = false;
  std::int64_t images = 1;
  std::int64_t channels = 1;
  ResamplingStrides image_strides;
  ResamplingStrides channel_strides;
  /// Depth, height and width.
  ResamplingAxis<std::int64_t> axes[3];
  ResamplingStrides strides[3];

  GEMMET_INLINE bool has_marks() const {
    return weights == Weights::tap || weights == Weights::index;
  }
  GEMMET_INLINE BadIndex bad_mark() const {
    return weights == Weights::tap ? BadIndex::pool_taps : BadIndex::pool_indices;
  }
  GEMMET_INLINE std::int64_t mark_at(std::int64_t offset) const {
    if (mark_bytes == 1) return static_cast<const std::uint8_t*>(marks)[offset];
    if (mark_bytes == 4) return static_cast<const std::int32_t*>(marks)[offset];
    return static_cast<const std::int64_t*>(marks)[offset];
  }
  GEMMET_INLINE std::int64_t offset(std::int64_t ResamplingStrides::* operand,
                                    const std::int64_t (&pixel)[3]) const {
    return (pixel[0] * strides[0].*operand) + (pixel[1] * strides[1].*operand) +
           (pixel[2] * strides[2].*operand);
  }
};

/// The index of a window's first NaN, or else of the first of its maxima.
template <class Real, class T>
GEMMET_INLINE std::int64_t search_window(const Resampling& work, const T* plane,
                                         const std::int64_t (&window)[3]) {
  std::int64_t begin[3];
  std::int64_t end[3];
  for (int i = 0; i < 3; ++i) {
    const auto& axis = work.axes[i];
    const std::int64_t start = (window[i] * axis.pitch) - axis.offset;
    begin[i] = start >= 0 ? start : axis.dilation - 1 - ((-start - 1) % axis.dilation);
    end[i] = start + axis.reach < axis.targets ? start + axis.reach + 1 : axis.targets;
  }
  Real best = 0;
  std::int64_t index = -1;
  std::int64_t at[3];
  for (at[0] = begin[0]; at[0] < end[0]; at[0] += work.axes[0].dilation) {
    for (at[1] = begin[1]; at[1] < end[1]; at[1] += work.axes[1].dilation) {
      for (at[2] = begin[2]; at[2] < end[2]; at[2] += work.axes[2].dilation) {
        const auto value = static_cast<Real>(plane[work.offset(&ResamplingStrides::marks, at)]);
        if (index >= 0 && (value <= best || std::isnan(best))) continue;
        best = value;
        index = (((at[0] * work.axes[1].targets) + at[1]) * work.axes[2].targets) + at[2];
      }
    }
  }
  return index;
}

/// One element of the target, for any problem. `plane` has its channel's offsets. It calls
/// `report()` for a mark that is out of range.
template <class Real, class T, class Report>
GEMMET_INLINE Real resampled(const Resampling& work, const ResamplingStrides& plane,
                             const std::int64_t (&pixel)[3], const Report& report) {
  const decltype(work.axes[0].range(0)) ranges[]{
      work.axes[0].range(pixel[0]), work.axes[1].range(pixel[1]), work.axes[2].range(pixel[2])};
  CompensatedSum<Real> sum;
  bool is_negative_zero = work.is_forward;
  const auto add = [&](const std::int64_t(&at)[3]) {
    Real weight = 1;
    Real divisor = 1;
    std::int64_t own_mark = 0;
    for (int i = 0; i < 3; ++i) {
      const auto& axis = work.axes[i];
      if (!axis.reaches(axis.distance(pixel[i], at[i]))) return;
      weight *= axis.template weight<Real>(work.weights, pixel[i], at[i]);
      if (work.weights == Weights::average) divisor *= static_cast<Real>(axis.divisor(at[i]));
      own_mark = axis.mark(work.weights, own_mark, pixel[i], at[i]);
    }
    if (work.has_marks()) {
      const std::int64_t mark =
          work.mark_at(plane.marks + work.offset(&ResamplingStrides::marks, at));
      if (mark < 0 || mark >= work.mark_count) report();
      if (mark != own_mark) return;
    } else if (work.weights == Weights::search) {
      const T* const x = static_cast<const T*>(work.marks) + plane.marks;
      if (search_window<Real>(work, x, at) != own_mark) return;
    }
    const T* const source = static_cast<const T*>(work.source) + plane.source;
    const auto value = static_cast<Real>(source[work.offset(&ResamplingStrides::source, at)]);
    is_negative_zero = is_negative_zero && value == 0 && std::signbit(value);
    sum.add(value * weight / divisor);
  };
  std::int64_t at[3];
  for (at[0] = ranges[0].begin; at[0] < ranges[0].end; ++at[0]) {
    for (at[1] = ranges[1].begin; at[1] < ranges[1].end; ++at[1]) {
      for (at[2] = ranges[2].begin; at[2] < ranges[2].end; ++at[2]) add(at);
    }
  }
  return is_negative_zero ? -Real{0} : sum.value();
}

}  // namespace gemmet::detail
