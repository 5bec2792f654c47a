#include "backends/cpu/attention/online_softmax.hpp"

#include <bit>
#include <limits>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/f64_exponential.hpp"
#include "core/row_math.hpp"
#include "core/wide_score.hpp"

namespace gemmet::detail::cpu::attention {
namespace {

template <class Real>
class SoftmaxSteps {
 public:
  GEMMET_INLINE static void across_queries(const QueryLanes<Real>* given,
                                           const AttentionValues* values) {
    const QueryLanes<Real> block = *given;
    const Real scale = cap(block.scores, block.keys, block.pitch, *values);
    Real* const old_most = block.partials + (block.layout.most * block.pitch);
    Real* const old_sum = block.partials + (block.layout.sum * block.pitch);
    Line most;
    std::copy_n(old_most, lanes, most);
    if (block.biases != nullptr) {
      score<true, true>(block, scale, most);
    } else {
      block.is_banded ? score<false, true>(block, scale, most)
                      : score<false, false>(block, scale, most);
    }
    Line factor;
#pragma omp simd
    for (int i = 0; i < lanes; ++i) {
      const Real base = base_of(most[i]);
      factor[i] = weight_of(old_most[i] - base);
      old_most[i] = most[i];
      most[i] = base;
    }
    Line sum{};
    if constexpr (std::is_same_v<Real, float>) {
      if (block.pair_rows != 0) weigh_in_pairs(block, most, sum);
    }
    if (block.pair_rows == 0) weigh(block.scores, block.keys, block.pitch, most, sum);
#pragma omp simd
    for (int i = 0; i < lanes; ++i) old_sum[i] = (old_sum[i] * factor[i]) + sum[i];
    for (std::int64_t row = 0; row < block.value_size; ++row) {
      Real* const totals = block.partials + (row * block.pitch);
#pragma omp simd
      for (int i = 0; i < lanes; ++i) totals[i] *= factor[i];
    }
  }

  GEMMET_INLINE static void along_keys(const KeyLanes<Real>* given, const AttentionValues* values) {
    const KeyLanes<Real> block = *given;
    const std::int64_t lines = divide_up<std::int64_t>(block.keys, lanes);
    Real* const scores = block.scores;
    const Real scale = cap(scores, lines, lanes, *values);
#pragma omp simd
    for (std::int64_t key = 0; key < lines * lanes; ++key) {
      scores[key] = nan_if_infinite(scores[key] * scale);
    }
    if (block.biases != nullptr) {
#pragma omp simd
      for (std::int64_t key = 0; key < block.keys; ++key) {
        scores[key] = biased(scores[key], block.biases[key]);
      }
    }
    const auto begin = static_cast<std::int32_t>(block.band.begin);
    const auto end = static_cast<std::int32_t>(block.band.end);
    Line most;
    std::fill_n(most, lanes, *block.most);
    for (std::int32_t first = 0; first < block.keys; first += lanes) {
      Real* const line = scores + first;
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        const Real scaled = line[i];
        const Real value = ((first + i >= begin) & (first + i < end)) ? scaled : left_out;
        line[i] = value;
        most[i] = larger(most[i], value);
      }
    }
    const Real new_most = fold(most, [](Real x, Real y) { return larger(x, y); });
    std::fill_n(most, lanes, base_of(new_most));
    Line sum{};
    weigh(scores, lines, lanes, most, sum);
    *block.factor = weight_of(*block.most - most[0]);
    *block.most = new_most;
    *block.sum = (*block.sum * *block.factor) + fold(sum, std::plus{});
  }

 private:
  static constexpr int lanes = line_lanes<Real>;
  static constexpr Real left_out = -std::numeric_limits<Real>::infinity();
  using Line = Real[lanes];

  GEMMET_INLINE static float weight_of(float exponent) { return exponential(exponent); }
  GEMMET_INLINE static double weight_of(double exponent) { return f64_exponential(exponent); }
  /// What is subtracted from the scores. While there is no key, the maximum would give NaN.
  GEMMET_INLINE static Real base_of(Real most) { return most == left_out ? 0 : most; }
  /// The score of a key that is left out may be NaN.
  GEMMET_INLINE static Real biased(Real score, Real bias) {
    return bias == left_out ? left_out : nan_if_infinite(score + bias);
  }

  /// By halves, which keeps the chain of latencies short.
  template <class Combine>
  GEMMET_INLINE static Real fold(Line& line, const Combine& combine) {
#pragma GCC unroll 4
    for (int half = lanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < half; ++i) line[i] = combine(line[i], line[i + half]);
    }
    return line[0];
  }

  /// Applies a softcap's tanh, and returns the factor that is still to be applied.
  GEMMET_INLINE static Real cap(Real* scores, std::int64_t lines, std::int64_t pitch,
                                const AttentionValues& values) {
    if (values.softcap == 0) return static_cast<Real>(values.scale);
    const auto factor = static_cast<Real>(values.scale / values.softcap);
    for (; lines > 0; --lines, scores += pitch) {
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        scores[i] = hyperbolic_tangent(nan_if_infinite(scores[i]) * factor);
      }
    }
    return static_cast<Real>(values.softcap);
  }

  /// The scaled scores are stored, since an FMA that scaled and subtracted the maximum at once
  /// would not give the largest an exponent of 0.
  template <bool HasBiases, bool IsBanded>
  GEMMET_INLINE static void score(const QueryLanes<Real>& block, Real scale, Line& most) {
    // With copies of its own, the compiler needs no masked loads and stores.
    Line begins;
    Line ends;
    if constexpr (IsBanded) {
      std::copy_n(block.begins, lanes, begins);
      std::copy_n(block.ends, lanes, ends);
    }
#pragma GCC unroll 2
    for (std::int64_t key = 0; key < block.keys; ++key) {
      const std::int64_t at = key * block.pitch;
      const auto place = static_cast<Real>(key);
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        Real value = block.scores[at + i] * scale;
        if constexpr (HasBiases) {
          value = biased(value, block.biases[at + i]);
        } else {
          value = nan_if_infinite(value);
        }
        if constexpr (IsBanded) {
          value = ((place >= begins[i]) & (place < ends[i])) ? value : left_out;
        }
        block.scores[at + i] = value;
        most[i] = larger(most[i], value);
      }
    }
  }

  GEMMET_INLINE static void weigh(Real* scores, std::int64_t lines, std::int64_t pitch,
                                  const Line& base, Line& sum) {
    for (; lines > 0; --lines, scores += pitch) {
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        scores[i] = weight_of(scores[i] - base[i]);
        sum[i] += scores[i];
      }
    }
  }

  /// Rounding may lose a weight's NaN, but the sum keeps it.
  GEMMET_INLINE static void weigh_in_pairs(const QueryLanes<Real>& block, const Line& base,
                                           Line& sum) {
    const std::int64_t pitch = block.pitch;
    if (block.keys % 2 != 0) std::fill_n(block.scores + (block.keys * pitch), lanes, left_out);
    std::int64_t row = 0;
    for (; 2 * row < block.keys; ++row) {
      const Real* const from = block.scores + (2 * row * pitch);
      Real* const to = block.scores + (row * pitch);
#pragma omp simd
      for (int i = 0; i < lanes; ++i) {
        const Real even = weight_of(from[i] - base[i]);
        const Real odd = weight_of(from[pitch + i] - base[i]);
        sum[i] += even + odd;
        to[i] = std::bit_cast<Real>(((std::bit_cast<std::uint32_t>(even) + 0x8000U) >> 16U) |
                                    ((std::bit_cast<std::uint32_t>(odd) + 0x8000U) & 0xffff0000U));
      }
    }
    for (; row < block.pair_rows; ++row) std::fill_n(block.scores + (row * pitch), lanes, Real{0});
  }
};

}  // namespace

template <class Real>
OnlineSoftmax<Real>::OnlineSoftmax()
    : across_queries(dispatch_avx512<SoftmaxSteps<Real>::across_queries>()),
      along_keys(dispatch_avx512<SoftmaxSteps<Real>::along_keys>()) {}

template struct OnlineSoftmax<float>;
template struct OnlineSoftmax<double>;

}  // namespace gemmet::detail::cpu::attention
