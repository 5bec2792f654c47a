#include <limits>

#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/norm/contiguous_rows.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Sums of so many stay accurate in f32.
constexpr std::int64_t chunk_length = 1024;
/// The terms that a 16-bit row keeps on the stack.
constexpr std::int64_t most_terms = 8192;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// `exponential`, lane by lane.
template <class Isa>
GEMMET_INLINE void exponentiate(typename Isa::Floats& x) {
  using Floats = Isa::Floats;
  using Bits [[gnu::vector_size(sizeof(Floats))]] = std::uint32_t;
  constexpr float rounder = 0x1.8p23F + 127;
  const Floats shifted = (x * 1.44269504F) + rounder;
  const auto power = reinterpret_cast<Floats>(reinterpret_cast<Bits>(shifted) << 23U);
  const Floats doublings = shifted - rounder;
  const Floats rest = (x - (doublings * 0.693359375F)) + (doublings * 2.12194440e-4F);
  // Estrin's scheme shortens the chain of dependent FMAs.
  const Floats square = rest * rest;
  const Floats high = 0.041667435F + (rest * 0.008366272F) + (square * 0.0013870696F);
  const Floats excess = rest + (square * (0.49999997F + (rest * 0.16666546F) + (square * high)));
  Floats result = (power * excess) + power;
  Isa::zero_where_less(result, x, SplitExponential::least);
  x = result;
}

/// SoftmaxRow's three passes. The exponentials wait for their sum in out itself if it is f32, and
/// else on the stack. Those of a longer 16-bit row are computed twice.
template <class Isa, class T, bool IsLog>
class SoftmaxPasses {
 public:
  GEMMET_INLINE SoftmaxPasses(const RowBatch& rows, float scale)
      : rows_(rows),
        scale_(scale),
        body_((rows.length - 1) & -lanes),
        tail_start_(std::max<std::int64_t>(rows.length - lanes, 0)),
        tail_lanes_(lanes_between(body_ - tail_start_, rows.length - tail_start_)),
        keeps_terms_(!IsLog && (is_f32 || rows.count * body_ <= most_terms)) {}

  /// What a row carries from pass to pass. Its last vector overlaps the one before, and stays here.
  struct State {
    alignas(sizeof(typename Isa::Floats)) Isa::Floats tail;
    float maximum;
    float normaliser;
  };

  GEMMET_INLINE void find_maximum(std::int64_t row, State& state) const {
    const T* const x = x_of(row);
    if (rows_.length < lanes) {
      load_first<Isa>(state.tail, x, rows_.length);
    } else {
      Isa::load(state.tail, x + tail_start_);
    }
    Floats maxima[4];
    Isa::broadcast(maxima[0], minus_infinity);
    maxima[1] = maxima[2] = maxima[3] = maxima[0];
    Floats values = state.tail * scale_.before;
    Isa::keep(values, tail_lanes_, minus_infinity);
    Isa::raise_to(maxima[3], values);
    std::int64_t at = 0;
    const auto include_next = [&](Floats& maximum) GEMMET_INLINE_LAMBDA {
      Isa::load(values, x + at);
      Isa::raise_to(maximum, values * scale_.before);
      at += lanes;
    };
    while (at + (4 * lanes) <= body_) {
#pragma GCC unroll 4
      for (Floats& maximum : maxima) include_next(maximum);
    }
    while (at < body_) include_next(maxima[0]);
    Isa::raise_to(maxima[2], maxima[3]);
    Isa::raise_to(maxima[0], maxima[1]);
    Isa::raise_to(maxima[0], maxima[2]);
    state.maximum = Isa::largest_of(maxima[0]);
  }

  GEMMET_INLINE void sum_terms(std::int64_t row, State& state, float* buffer) const {
    const T* const x = x_of(row);
    float* const terms = terms_of(row, buffer);
    const float maximum = state.maximum;
    to_exponents(state.tail, maximum);
    Floats sums = state.tail;
    exponentiate<Isa>(sums);
    if (!IsLog) state.tail = sums;
    Isa::keep(sums, tail_lanes_, 0);
    double total = 0;
    for (std::int64_t at = 0;; sums = Floats{}) {
      for (const std::int64_t end = std::min(at + chunk_length, body_); at < end; at += lanes) {
        // The next rows arrive while this one's arithmetic runs.
        __builtin_prefetch(x + (rows_.count * rows_.x_pitch) + at);
        Floats values;
        Isa::load(values, x + at);
        to_exponents(values, maximum);
        exponentiate<Isa>(values);
        if (keeps_terms_) store_vector(values, terms + at);
        sums += values;
      }
      total += Isa::sum_of(sums);
      if (at == body_) break;
    }
    const auto sum = static_cast<float>(total);
    state.normaliser = IsLog ? std::log(sum) : 1 / sum;
  }

  GEMMET_INLINE void store_results(std::int64_t row, const State& state, float* buffer) const {
    const T* const x = x_of(row);
    const float* const terms = terms_of(row, buffer);
    T* const out = reinterpret_cast<T*>(rows_.out) + (row * rows_.out_pitch);
    const float maximum = state.maximum;
    const float normaliser = state.normaliser;
    for (std::int64_t at = 0; at < body_; at += lanes) {
      Floats values;
      if (keeps_terms_) {
        load_vector(values, terms + at);
      } else {
        Isa::load(values, x + at);
        to_exponents(values, maximum);
        if (!IsLog) exponentiate<Isa>(values);
      }
      Isa::store(IsLog ? values - normaliser : values * normaliser, out + at);
    }
    const Floats last = IsLog ? state.tail - normaliser : state.tail * normaliser;
    if (rows_.length < lanes) return store_first<Isa>(last, out, rows_.length);
    Isa::store(last, out + tail_start_);
  }

 private:
  using Floats = Isa::Floats;
  static constexpr std::int64_t lanes = Isa::lanes;
  static constexpr bool is_f32 = std::is_same_v<T, float>;

  GEMMET_INLINE const T* x_of(std::int64_t row) const {
    return reinterpret_cast<const T*>(rows_.x) + (row * rows_.x_pitch);
  }
  GEMMET_INLINE float* terms_of(std::int64_t row, float* buffer) const {
    if (is_f32) return reinterpret_cast<float*>(rows_.out) + (row * rows_.out_pitch);
    return keeps_terms_ ? buffer + (row * body_) : nullptr;
  }
  GEMMET_INLINE void to_exponents(Floats& x, float maximum) const {
    x = ((x * scale_.before) - maximum) * scale_.after;
  }

  RowBatch rows_;
  SoftmaxScale<float> scale_;
  /// The elements before the last vector's own lanes.
  std::int64_t body_;
  std::int64_t tail_start_;
  LaneMask tail_lanes_;
  bool keeps_terms_;
};

template <class Isa, class T, bool IsLog>
GEMMET_INLINE void softmax_batch(const RowBatch* rows, double scale) {
  using Passes = SoftmaxPasses<Isa, T, IsLog>;
  const Passes passes{*rows, static_cast<float>(scale)};
  const std::int64_t count = rows->count;
  alignas(64) typename Passes::State states[most_batched_rows];
  alignas(64) float buffer[sizeof(T) == 4 || IsLog ? 1 : most_terms];
  for (std::int64_t row = 0; row < count; ++row) passes.find_maximum(row, states[row]);
  for (std::int64_t row = 0; row < count; ++row) passes.sum_terms(row, states[row], buffer);
  for (std::int64_t row = 0; row < count; ++row) passes.store_results(row, states[row], buffer);
}

}  // namespace

SoftmaxRowKernel contiguous_row_kernel(const SoftmaxProblem& problem) {
  if (problem.x.stride(-1) != 1 || problem.out.stride(-1) != 1) return nullptr;
  if (problem.x.dtype == DType::f64) return row_kernel_in_f64(problem);
  if (widest_lanes() == 0) return nullptr;
  return with_isa_and_type<SoftmaxRowKernel>(
      widest_lanes(), problem.x.dtype, [&]<class Isa, class T>(Isa, T) -> SoftmaxRowKernel {
        if (problem.is_log) return Isa::template compiled<softmax_batch<Isa, T, true>>;
        return Isa::template compiled<softmax_batch<Isa, T, false>>;
      });
}

}  // namespace gemmet::detail::cpu
