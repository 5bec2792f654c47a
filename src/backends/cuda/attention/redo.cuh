#pragma once

// Tensor cores multiply a masked key's weight of 0 by its value, so a NaN or an infinity there
// spreads to queries that do not depend on it. Their kernels have each query whose result is not
// finite done again here, where what is left out is never read.

#include "backends/cuda/attention/scores.cuh"

namespace gemmet::detail::cuda::kernels {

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
    Real totals[columns_per_lane] = {};
    for (std::int64_t step = band.begin; step < band.end; step += 32) {
      // A lane scores one key, and then takes its columns of all 32 values.
      const std::int64_t key = step + lane;
      Real score = key < band.end ? mask_at<T>(params, sequence, head, query, key) : -INFINITY;
      const KeyPlace place = score != -INFINITY ? place_of(params, sequence, key) : KeyPlace{-1, 0};
      const T* v = nullptr;
      if (place.batch >= 0) {
        const T* const k = row_of<const T>(params.k, place.batch, key_head, place.row);
        v = row_of<const T>(params.v, place.batch, key_head, place.row);
        Real dot = 0;
#pragma unroll 4
        for (std::int64_t d = 0; d < params.head_size; ++d) {
          dot +=
              static_cast<Real>(q[d * params.q.column]) * static_cast<Real>(k[d * params.k.column]);
        }
        score += scaled_score(params, dot);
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
          totals[i] =
              (totals[i] * factor) + (weight * static_cast<Real>(its_v[column * params.v.column]));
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
      out[column * params.out.column] = static_cast<T>(softmax.normalised(totals[i] * factor));
    }
    if (first == 0 && lane == 0 && params.logsumexp.data != nullptr) {
      *row_of<Real>(params.logsumexp, sequence.index, head, row) = softmax.logsumexp();
    }
  }
}

/// The same as a call, which is compiled once. But ptxas takes a loop that has a call for
/// divergent. `params` should be a `__grid_constant__`, or the call copies it to local memory.
template <class T>
__device__ __noinline__ void redo_query(const AttentionParams& params, std::int64_t index,
                                        std::int64_t head, std::int64_t query) {
  redo_query_inline<T>(params, index, head, query);
}

}  // namespace gemmet::detail::cuda::kernels
