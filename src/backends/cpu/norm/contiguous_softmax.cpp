#include <array>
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

/// The largest of `factor * x`, but for NaN. `tail` holds the elements after the whole vectors.
template <class Isa, class T>
GEMMET_INLINE float scaled_maximum(const T* x, std::int64_t whole, const typename Isa::Floats& tail,
                                   LaneMask tail_lanes, float factor) {
  using Floats = Isa::Floats;
  Floats maxima[4];
  Isa::broadcast(maxima[0], minus_infinity);
  maxima[1] = maxima[2] = maxima[3] = maxima[0];
  const auto include = [&](Floats& maximum, std::int64_t at) GEMMET_INLINE_LAMBDA {
    Floats values;
    Isa::load(values, x + at);
    Isa::raise_to(maximum, values * factor);
  };
  std::int64_t at = 0;
  for (; at + (4 * Isa::lanes) <= whole; at += 4 * Isa::lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) include(maxima[i], at + (i * Isa::lanes));
  }
  for (; at < whole; at += Isa::lanes) include(maxima[0], at);
  Floats last = tail * factor;
  Isa::keep(last, tail_lanes, minus_infinity);
  Isa::raise_to(maxima[1], last);
  Isa::raise_to(maxima[2], maxima[3]);
  Isa::raise_to(maxima[0], maxima[1]);
  Isa::raise_to(maxima[0], maxima[2]);
  return Isa::largest_of(maxima[0]);
}

/// SoftmaxRow's arithmetic. The exponentials wait for their sum in out itself if it is f32, and
/// else on the stack. Those of a longer 16-bit row are computed twice.
template <class Isa, class T, bool IsLog>
GEMMET_INLINE void softmax_row(SoftmaxRowTask task) {
  using Floats = Isa::Floats;
  constexpr bool is_f32 = std::is_same_v<T, float>;
  const auto* const x = reinterpret_cast<const T*>(task.x);
  auto* const out = reinterpret_cast<T*>(task.out);
  const std::int64_t length = task.length;
  const std::int64_t rest = length % Isa::lanes;
  const std::int64_t whole = length - rest;
  const SoftmaxScale<float> scale{task.scale};

  Floats tail{};
  if (rest > 0) load_first<Isa>(tail, x + whole, rest);
  const float maximum = scaled_maximum<Isa>(x, whole, tail, lanes_between(0, rest), scale.before);
  const auto load_exponents = [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
    Isa::load(values, x + at);
    values = ((values * scale.before) - maximum) * scale.after;
  };

  alignas(64) std::array<float, is_f32 || IsLog ? 1 : most_terms> buffer;
  const bool keeps_terms = !IsLog && (is_f32 || length <= most_terms);
  float* const terms = is_f32 ? reinterpret_cast<float*>(task.out) : buffer.data();
  tail = ((tail * scale.before) - maximum) * scale.after;
  Floats sums{};
  if (rest > 0) {
    sums = tail;
    exponentiate<Isa>(sums);
    Isa::keep(sums, lanes_between(0, rest), 0);
    if (!IsLog) tail = sums;
  }
  double total = 0;
  for (std::int64_t at = 0;; sums = Floats{}) {
    for (const std::int64_t end = std::min(at + chunk_length, whole); at < end; at += Isa::lanes) {
      // The next row arrives while this one's arithmetic runs.
      __builtin_prefetch(x + length + at);
      Floats values;
      load_exponents(values, at);
      exponentiate<Isa>(values);
      if (keeps_terms) store_vector(values, terms + at);
      sums += values;
    }
    total += Isa::sum_of(sums);
    if (at == whole) break;
  }

  const auto sum = static_cast<float>(total);
  const float normaliser = IsLog ? std::log(sum) : 1 / sum;
  for (std::int64_t at = 0; at < whole; at += Isa::lanes) {
    Floats values;
    if (keeps_terms) {
      load_vector(values, terms + at);
    } else {
      load_exponents(values, at);
      if (!IsLog) exponentiate<Isa>(values);
    }
    Isa::store(IsLog ? values - normaliser : values * normaliser, out + at);
  }
  if (rest > 0) store_first<Isa>(IsLog ? tail - normaliser : tail * normaliser, out + whole, rest);
}

}  // namespace

SoftmaxRowKernel contiguous_row_kernel(const SoftmaxProblem& problem) {
  if (widest_lanes() == 0 || !widens_to_f32(problem.x.dtype) || problem.x.stride(-1) != 1 ||
      problem.out.stride(-1) != 1) {
    return nullptr;
  }
  return with_isa_and_type<SoftmaxRowKernel>(
      widest_lanes(), problem.x.dtype, [&]<class Isa, class T>(Isa, T) -> SoftmaxRowKernel {
        if (problem.is_log) return Isa::template compiled<softmax_row<Isa, T, true>>;
        return Isa::template compiled<softmax_row<Isa, T, false>>;
      });
}

}  // namespace gemmet::detail::cpu
