#pragma once

// What a block works on, and where its results go.

#include "backends/cuda/attention/general/params.hpp"
#include "backends/cuda/attention/scores.cuh"
#include "backends/cuda/common/chunks.cuh"

namespace gemmet::detail::cuda::kernels::general {

struct Row {
  std::int64_t head;
  /// Within the sequence. A row past its last query keeps no key.
  std::int64_t query;
  Extent band;
};

/// A tile's share of the keys. Its rows go through a group's heads, and then on to the next query.
struct Part {
  __device__ __forceinline__ Part(const Params& params, std::int64_t index, int rows, int step) {
    split = index % params.splits;
    key_head = index / params.splits % params.key_heads;
    // Under a causal mask the last tiles are the longest, so they go first.
    const auto tile = QueryTiles{params.group.value, rows}.at(
        params, (params.parts - 1 - index) / (params.splits * params.key_heads));
    first_row = tile.first_row;
    sequence = sequence_at(params, tile.sequence);
    has_sink = split == 0 && tile.sequence >= 0 && tile.sequence < params.sequences;
    const std::int64_t first_query = first_row / params.group.value;
    const std::int64_t last_query = (first_row + rows - 1) / params.group.value;
    has_rows = first_query < sequence.queries.size();
    const Extent band =
        sequence.band(params, first_query, min(last_query, sequence.queries.size() - 1));
    const std::int64_t steps = (band.size() + step - 1) / step;
    const std::int64_t share = (steps + params.splits - 1) / params.splits * step;
    keys.begin = band.begin + (split * share);
    keys.end = min(keys.begin + share, band.end);
  }

  __device__ __forceinline__ Row row(const Params& params, int place) const {
    std::int64_t query = first_row + place;
    const std::int64_t head = (key_head * params.group.value) + params.group.divmod(query);
    if (query >= sequence.queries.size()) return {head, query, {}};
    const Extent band = sequence.band(params, query, query);
    return {head, query, {band.begin, min(band.end, keys.end)}};
  }

  __device__ __forceinline__ bool has(const Row& row) const {
    return row.query < sequence.queries.size();
  }

  /// These two are null for a row that is read as zeros.
  template <class T>
  __device__ __forceinline__ const T* query_row(const Params& params, const Row& row) const {
    if (!has(row)) return nullptr;
    return row_of<const T>(params.q, sequence.index, row.head, sequence.queries.begin + row.query);
  }
  template <class T>
  __device__ __forceinline__ const T* key_row(const Params& params, const HeadArray& k_or_v,
                                              std::int64_t key) const {
    const KeyPlace at = key < keys.end ? place_of(params, sequence, key) : KeyPlace{-1, 0};
    return at.batch >= 0 ? row_of<const T>(k_or_v, at.batch, key_head, at.row) : nullptr;
  }

  Sequence sequence;
  std::int64_t key_head;
  std::int64_t first_row;
  std::int64_t split;
  Extent keys;
  bool has_rows;
  bool has_sink;
};

/// A row's partial results: each split's columns, maximum and sum.
template <class Real>
__device__ __forceinline__ Real* partials_of(const Params& params, std::int64_t row_of_out) {
  return static_cast<Real*>(params.partials) +
         (row_of_out * params.splits * (params.value_size + 2));
}

/// Writes one row's results, or its partial ones.
template <class T>
class RowWriter {
 public:
  using Real = Accumulator<T>;

  /// One of the row's threads `leads`, and writes what the row has once.
  __device__ __forceinline__ RowWriter(const Params& params, const Part& part, const Row& row,
                                       const RunningSoftmax<Real>& softmax, bool leads)
      : params_(params), softmax_(softmax) {
    factor_ = part.has_sink ? softmax_.add_sink(sink_of<T>(params, row.head)) : 1;
    const std::int64_t batch = params.query_starts ? 0 : part.sequence.index;
    const std::int64_t query = part.sequence.queries.begin + row.query;
    const std::int64_t head = (batch * params.key_heads * params.group.value) + row.head;
    out_ = row_of<T>(params.out, batch, row.head, query);
    partial_ = partials_of<Real>(params, (head * params.queries) + query) +
               (part.split * (params.value_size + 2));
    if (leads && params.splits > 1) {
      partial_[params.value_size] = softmax_.most;
      partial_[params.value_size + 1] = softmax_.sum;
    } else if (leads && params.logsumexp.data != nullptr) {
      *row_of<Real>(params.logsumexp, batch, row.head, query) = softmax_.logsumexp();
    }
  }

  /// Several columns need an out whose rows are aligned vectors.
  template <int Count>
  __device__ __forceinline__ void write(std::int64_t column, Chunk<Real, Count> totals) const {
    if (column >= params_.value_size) return;
    if (params_.splits > 1) {
#pragma unroll
      for (int i = 0; i < Count; ++i) partial_[column + i] = totals.values[i] * factor_;
      return;
    }
#pragma unroll
    for (Real& total : totals.values) {
      total = kept_in_range<T>(softmax_.normalised(total * factor_));
    }
    *reinterpret_cast<Chunk<T, Count>*>(out_ + (column * params_.out.column)) =
        narrowed<T>(totals.values);
  }

 private:
  const Params& params_;
  RunningSoftmax<Real> softmax_;
  Real factor_;
  T* out_;
  Real* partial_;
};

}  // namespace gemmet::detail::cuda::kernels::general
