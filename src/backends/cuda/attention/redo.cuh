#pragma once

// Slow loops for results that are not finite. Tensor cores multiply a masked key's weight of 0 by
// its value, so a NaN there spreads to queries that do not depend on it, and sums of huge
// values overflow. Here what is left out is never read, and the sums have a wider range.

#include "backends/cuda/attention/scores.cuh"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cuda::kernels {

/// Whether values of this type can overflow their sums.
template <class T>
constexpr bool may_overflow = !std::is_same_v<T, __half>;

/// What an UnboundedSum is to f64 values, one f64 is to narrower ones.
struct WideSum {
  __device__ __forceinline__ void add(double value, double weight) { total += value * weight; }
  __device__ __forceinline__ void multiply(double factor) { total *= factor; }
  /// The reciprocal is an f32's, as a division of f64s is a call.
  __device__ __forceinline__ float mean(float weights) const {
    const double quotient = total * (1 / weights);
    return static_cast<float>(isfinite(total) ? clamped_mean<double>(quotient, FLT_MAX) : quotient);
  }
  double total;
};

template <class T>
using ValueSum = std::conditional_t<std::is_same_v<T, double>, UnboundedSum, WideSum>;

template <class T>
__device__ __forceinline__ Accumulator<T> score_of(const AttentionParams& params, const T* q,
                                                   std::int64_t key_head, KeyPlace place) {
  using Real = Accumulator<T>;
  const T* const k = row_of<const T>(params.k, place.batch, key_head, place.row);
  Real dot = 0;
#pragma unroll 4
  for (std::int64_t d = 0; d < params.head_size; ++d) {
    dot += static_cast<Real>(q[d * params.q.column]) * static_cast<Real>(k[d * params.k.column]);
  }
  return scaled_score(params, dot);
}

/// Writes one query's out and logsumexp. A whole warp calls it, with the same arguments. `index` is
/// the sequence's, as `sequence_at` takes it, and `query` counts from its first.
template <class T>
__device__ __forceinline__ void redo_query_inline(const AttentionParams& params, std::int64_t index,
                                                  std::int64_t head, std::int64_t query) {
  using Real = Accumulator<T>;
  constexpr unsigned all_lanes = 0xffffffffU;
  constexpr int columns_per_lane = 4;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const Sequence sequence = sequence_at(params, index);
  const Extent band = sequence.band(params, query, query);
  const std::int64_t row = sequence.queries.begin + query;
  std::int64_t key_head = head;
  params.group.divmod(key_head);
  const T* const q = row_of<const T>(params.q, sequence.index, head, row);
  T* const out = row_of<T>(params.out, sequence.index, head, row);

  for (std::int64_t first = 0; first < params.value_size; first += 32 * columns_per_lane) {
    RunningSoftmax<Real> softmax;
    ValueSum<T> totals[columns_per_lane] = {};
    for (std::int64_t step = band.begin; step < band.end; step += 32) {
      // A lane scores one key, and then takes its columns of all 32 values.
      const std::int64_t key = step + lane;
      Real score = key < band.end ? mask_at<T>(params, sequence, head, query, key) : -INFINITY;
      const KeyPlace place = score != -INFINITY ? place_of(params, sequence, key) : KeyPlace{-1, 0};
      const T* v = nullptr;
      if (place.batch >= 0) {
        v = row_of<const T>(params.v, place.batch, key_head, place.row);
        score += score_of(params, q, key_head, place);
      }
      for (unsigned kept = __ballot_sync(all_lanes, place.batch >= 0); kept != 0;
           kept &= kept - 1) {
        const int source = __ffs(static_cast<int>(kept)) - 1;
        const Real its_score = __shfl_sync(all_lanes, score, source);
        const auto* const its_v = reinterpret_cast<const T*>(
            __shfl_sync(all_lanes, reinterpret_cast<std::uintptr_t>(v), source));
        const Real factor = softmax.raise_to(its_score);
        const Real weight = softmax.weight_of(its_score);
        softmax.sum += weight;
#pragma unroll
        for (int i = 0; i < columns_per_lane; ++i) {
          const std::int64_t column = first + (32 * i) + lane;
          if (column >= params.value_size) continue;
          totals[i].multiply(factor);
          totals[i].add(static_cast<Real>(its_v[column * params.v.column]), weight);
        }
      }
    }
    // Rows of no sequence have no sink either.
    const bool is_of_sequence = index >= 0 && index < params.sequences;
    const Real factor = is_of_sequence ? softmax.add_sink(sink_of<T>(params, head)) : 1;
#pragma unroll
    for (int i = 0; i < columns_per_lane; ++i) {
      const std::int64_t column = first + (32 * i) + lane;
      if (column >= params.value_size) continue;
      totals[i].multiply(factor);
      out[column * params.out.column] = static_cast<T>(totals[i].mean(softmax.divisor()));
    }
    if (first == 0 && lane == 0 && params.logsumexp.data != nullptr) {
      *row_of<Real>(params.logsumexp, sequence.index, head, row) = softmax.logsumexp();
    }
  }
}

/// One element of out, by one thread. It is for a result that is not finite though the softmax's
/// sum is: a sum of values can overflow where their mean cannot. The arguments are
/// redo_query's.
template <class T>
__device__ __forceinline__ T redo_element(const AttentionParams& params, std::int64_t index,
                                          std::int64_t head, std::int64_t query,
                                          std::int64_t column) {
  using Real = Accumulator<T>;
  const Sequence sequence = sequence_at(params, index);
  const Extent band = sequence.band(params, query, query);
  std::int64_t key_head = head;
  params.group.divmod(key_head);
  const T* const q = row_of<const T>(params.q, index, head, sequence.queries.begin + query);
  RunningSoftmax<Real> softmax;
  ValueSum<T> total{};
#pragma unroll 1
  for (std::int64_t key = band.begin; key < band.end; ++key) {
    const Real added = mask_at<T>(params, sequence, head, query, key);
    const KeyPlace place = added != -INFINITY ? place_of(params, sequence, key) : KeyPlace{-1, 0};
    if (place.batch < 0) continue;
    const Real score = added + score_of(params, q, key_head, place);
    total.multiply(softmax.raise_to(score));
    const Real weight = softmax.weight_of(score);
    softmax.sum += weight;
    const T* const v = row_of<const T>(params.v, place.batch, key_head, place.row);
    const auto value = static_cast<Real>(v[column * params.v.column]);
    if (isnan(value)) return static_cast<T>(value);
    total.add(value, weight);
  }
  total.multiply(softmax.add_sink(sink_of<T>(params, head)));
  return static_cast<T>(total.mean(softmax.divisor()));
}

}  // namespace gemmet::detail::cuda::kernels
