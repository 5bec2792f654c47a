#pragma once

// A score's way from a dot product to the softmax, one element at a time.

#include <cmath>

#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "core/wide_score.hpp"

namespace gemmet::detail::cuda::kernels {

/// What the mask adds to a score. Minus infinity leaves the key out. `query` and `key` count from
/// the sequence's first.
template <class T>
__device__ __forceinline__ Accumulator<T> mask_at(const AttentionParams& params,
                                                  const Sequence& sequence, std::int64_t head,
                                                  std::int64_t query, std::int64_t key) {
  const HeadArray& mask = params.mask;
  if (mask.data == nullptr) return 0;
  const std::int64_t at = (sequence.index * mask.batch) + (head * mask.head) +
                          ((sequence.queries.begin + query) * mask.row) +
                          ((sequence.keys.begin + key) * mask.column);
  if (params.mask_dtype == DType::u8) {
    return static_cast<const std::uint8_t*>(mask.data)[at] != 0 ? 0 : -INFINITY;
  }
  return load_real<T>(mask.data, at, params.mask_dtype == DType::f32);
}

/// Minus infinity if there are no sinks.
template <class T>
__device__ __forceinline__ Accumulator<T> sink_of(const AttentionParams& params,
                                                  std::int64_t head) {
  if (params.sinks.data == nullptr) return -INFINITY;
  return load_real<T>(params.sinks.data, head * params.sinks.head,
                      params.sinks_dtype == DType::f32);
}

/// Whether a dot product of this type can overflow its sum.
template <class T>
constexpr bool dots_may_overflow = !std::is_same_v<T, __half>;

/// The scale, and then the softcap. `dot` is a Real or wider.
template <class Real, class Dot>
__device__ __forceinline__ Dot scaled_score(const AttentionParams& params, Dot dot) {
  const auto scale = static_cast<Real>(params.scale);
  if (params.softcap == 0) return dot * scale;
  const auto softcap = static_cast<Real>(params.softcap);
  return softcap * tanh(static_cast<Real>(dot * (scale / softcap)));
}

/// A kept key's score with the mask's entry, or NaN if any step to it is not finite.
template <class Real>
__device__ __forceinline__ Real checked_score(const AttentionParams& params, Real dot, Real added) {
  return nan_if_infinite(scaled_score<Real>(params, nan_if_infinite(dot)) + added);
}

/// A weighted mean of values, before it is rounded to T. The weights were rounded to T and their
/// sum was not, which can take a mean of the largest f16s out of range.
template <class T, class Real>
__device__ __forceinline__ Real kept_in_range(Real mean) {
  if constexpr (std::is_same_v<T, __half>) {
    constexpr float largest = 65504;
    if (isfinite(mean)) return fminf(fmaxf(mean, -largest), largest);
  }
  return mean;
}

/// The running maximum and sum of an online softmax. A Score is a Real or wider.
template <class Real, class Score = Real>
struct RunningSoftmax {
  Score most{-INFINITY};
  Real sum = 0;

  /// Raises the maximum to `score`, and returns the factor for all that was summed so far.
  __device__ __forceinline__ Real raise_to(Score score) {
    if (!(score > most)) return 1;
    const Real factor = exp(static_cast<Real>(most - score));
    most = score;
    sum *= factor;
    return factor;
  }
  __device__ __forceinline__ Real weight_of(Score score) const {
    return is_left_out(score) ? 0 : exp(static_cast<Real>(score - most));
  }
  /// Returns the factor for the weighted sum of values.
  __device__ __forceinline__ Real add_sink(Real sink) {
    const Real factor = raise_to(Score{sink});
    sum += weight_of(Score{sink});
    return factor;
  }
  /// With no key, the weighted sum of 0 stays as it is.
  __device__ __forceinline__ Real divisor() const { return sum == 0 ? 1 : sum; }
  __device__ __forceinline__ Real normalised(Real total) const { return total / divisor(); }
  __device__ __forceinline__ Real logsumexp() const { return static_cast<Real>(most) + log(sum); }

 private:
  __device__ __forceinline__ static bool is_left_out(Score score) {
    if constexpr (std::is_same_v<Score, WideScore>) {
      return score.value == -INFINITY;
    } else {
      return score == -INFINITY;
    }
  }
};

}  // namespace gemmet::detail::cuda::kernels
