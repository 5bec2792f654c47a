#pragma once

// A slow loop for results that are not finite. Tensor cores multiply a masked key's weight of 0 by
// its value, so a NaN there spreads to queries that do not depend on it, and huge scores and sums
// of huge values overflow. Here what is left out is never read, and both have a wider range.

#include "backends/cuda/attention/scores.cuh"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cuda::kernels {

/// A kernel that scales a score and subtracts the largest in one FMA rounds that offset. Past this
/// size, the rounding could take all weights out of f16's range.
inline constexpr float largest_fused_offset = 0x1p22F;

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
using ScoreOf = std::conditional_t<std::is_same_v<T, double>, WideScore, double>;

__device__ __forceinline__ double of_lane(double score, int lane) {
  return __shfl_sync(~0U, score, lane);
}
__device__ __forceinline__ WideScore of_lane(WideScore score, int lane) {
  return {of_lane(score.value, lane), __shfl_sync(~0U, score.exponent, lane)};
}

template <class T>
__device__ __forceinline__ ScoreOf<T> score_of(const AttentionParams& params, const T* q,
                                               const T* k, Accumulator<T> added) {
  using Real = Accumulator<T>;
  const auto dot = [&](double unit) {
    double sum = 0;
#pragma unroll 4
    for (std::int64_t d = 0; d < params.head_size; ++d) {
      sum += (static_cast<Real>(q[d * params.q.column]) * unit) *
             (static_cast<Real>(k[d * params.k.column]) * unit);
    }
    return sum;
  };
  if constexpr (std::is_same_v<T, double>) {
    return wide_score(dot, params.scale, params.softcap, added);
  } else {
    return scaled_score<Real>(params, dot(1)) + added;
  }
}

/// One head of one query.
struct QueryPlace {
  /// As `sequence_at` takes it.
  std::int64_t sequence;
  std::int64_t head;
  /// Counted from the sequence's first.
  std::int64_t query;
};

/// Writes these columns of a query's out, and with column 0 its logsumexp. A whole warp calls it,
/// with the same arguments.
template <class T>
__device__ __forceinline__ void redo_query(const AttentionParams& params, QueryPlace at,
                                           Extent columns) {
  using Real = Accumulator<T>;
  constexpr int columns_per_lane = 4;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const Sequence sequence = sequence_at(params, at.sequence);
  const Extent band = sequence.band(params, at.query, at.query);
  const std::int64_t row = sequence.queries.begin + at.query;
  std::int64_t key_head = at.head;
  params.group.divmod(key_head);
  const T* const q = row_of<const T>(params.q, sequence.index, at.head, row);
  T* const out = row_of<T>(params.out, sequence.index, at.head, row);

  __syncwarp();  // Orders the first results' stores before other lanes' to the same places.
  for (std::int64_t first = columns.begin; first < columns.end; first += 32 * columns_per_lane) {
    RunningSoftmax<Real, ScoreOf<T>> softmax;
    ValueSum<T> totals[columns_per_lane] = {};
    for (std::int64_t step = band.begin; step < band.end; step += 32) {
      // A lane scores one key, and then takes its columns of all 32 values.
      const std::int64_t key = step + lane;
      const Real added =
          key < band.end ? mask_at<T>(params, sequence, at.head, at.query, key) : -INFINITY;
      const KeyPlace place = added != -INFINITY ? place_of(params, sequence, key) : KeyPlace{-1, 0};
      ScoreOf<T> score{};
      const T* v = nullptr;
      if (place.batch >= 0) {
        v = row_of<const T>(params.v, place.batch, key_head, place.row);
        const T* const k = row_of<const T>(params.k, place.batch, key_head, place.row);
        score = score_of(params, q, k, added);
      }
      for (unsigned kept = __ballot_sync(~0U, place.batch >= 0); kept != 0; kept &= kept - 1) {
        const int source = __ffs(static_cast<int>(kept)) - 1;
        const ScoreOf<T> its_score = of_lane(score, source);
        const auto* const its_v = reinterpret_cast<const T*>(
            __shfl_sync(~0U, reinterpret_cast<std::uintptr_t>(v), source));
        const Real factor = softmax.raise_to(its_score);
        const Real weight = softmax.weight_of(its_score);
        softmax.sum += weight;
#pragma unroll
        for (int i = 0; i < columns_per_lane; ++i) {
          const std::int64_t column = first + (32 * i) + lane;
          if (column >= columns.end) continue;
          totals[i].multiply(factor);
          totals[i].add(static_cast<Real>(its_v[column * params.v.column]), weight);
        }
      }
      if (__any_sync(~0U, isnan(softmax.sum))) break;
    }
    // Rows of no sequence have no sink either.
    const bool is_of_sequence = at.sequence >= 0 && at.sequence < params.sequences;
    const Real factor = is_of_sequence ? softmax.add_sink(sink_of<T>(params, at.head)) : 1;
#pragma unroll
    for (int i = 0; i < columns_per_lane; ++i) {
      const std::int64_t column = first + (32 * i) + lane;
      if (column >= columns.end) continue;
      totals[i].multiply(factor);
      out[column * params.out.column] = static_cast<T>(totals[i].mean(softmax.divisor()));
    }
    if (first == 0 && lane == 0 && params.logsumexp.data != nullptr) {
      *row_of<Real>(params.logsumexp, sequence.index, at.head, row) = softmax.logsumexp();
    }
  }
}

/// A whole warp calls it, and redoes the columns of each lane that `failed`. Lanes that share a
/// query have its columns in their own order, and the warp owns all between them.
template <class T>
__device__ __forceinline__ void redo_failed(const AttentionParams& params, bool failed,
                                            QueryPlace own, Extent columns) {
#pragma unroll 1
  for (unsigned lanes = __ballot_sync(~0U, failed); lanes != 0;) {
    const auto first = [&](std::int64_t its) { return __shfl_sync(~0U, its, __ffs(lanes) - 1); };
    const QueryPlace at{first(own.sequence), first(own.head), first(own.query)};
    const unsigned alike =
        lanes & __ballot_sync(~0U, own.sequence == at.sequence && own.head == at.head &&
                                       own.query == at.query);
    redo_query<T>(params, at,
                  {first(columns.begin), __shfl_sync(~0U, columns.end, 31 - __clz(alike))});
    lanes &= ~alike;
  }
}

}  // namespace gemmet::detail::cuda::kernels
