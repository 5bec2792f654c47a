#pragma once

// One query at a time, for attention_loops.hpp: the keys that it keeps, their scores, and their
// weights. C++17, for nvcc.

#include <cfloat>

#include "backends/common/attention_loops_params.hpp"
#include "backends/common/attention_weights.hpp"
#include "backends/common/wide_arithmetic.hpp"
#include "core/bad_index.hpp"

namespace gemmet::detail::attention_loops {

struct Range {
  GEMMET_INLINE bool has(Index index) const { return begin <= index && index < end; }
  GEMMET_INLINE Index nearest(Index x) const { return x < begin ? begin : (x < end ? x : end); }
  GEMMET_INLINE Range within(Range all) const {
    const Index first = all.nearest(begin);
    return {first, Range{first, all.end}.nearest(end)};
  }

  Index begin;
  Index end;
};

struct Sequence {
  Index index;
  Range queries;
  Range keys;
};

struct Query {
  Sequence sequence;
  Index head;
  Index row;
  /// Counted as the mask's columns are.
  Range band;
};

/// A kept pair, whose key lies in this batch or page, and this row.
struct Pair {
  Index batch;
  Index row;
  /// The mask's entry.
  double added;
  WideScore score;
  /// The softcap's derivative.
  double slope;
};

/// An online softmax. The weights of the sink and of the keys before `next` add up to `sum`, where
/// a score of `top` has a weight of 1.
struct Softmax {
  GEMMET_INLINE void join(const WideScore& score, double count) {
    if (score.value == -HUGE_VAL) return;
    const double gap = score - top;
    const double factor = std::exp(-std::abs(gap));
    sum = gap > 0 ? (sum * factor) + count : sum + (count * factor);
    if (gap > 0) top = score;
  }

  WideScore top;
  double sum;
  Index next;
};

template <class Team>
class Rows {
 public:
  GEMMET_INLINE Rows(const Params& params, const Team& team) : p_(params), team_(team) {}

  GEMMET_INLINE Sequence sequence_at(Index index) const {
    Range keys = rows_of(p_.key_starts, index, p_.keys, BadIndex::key_starts);
    if (p_.lengths) {
      keys.end = keys.begin + Range{0, keys.end - keys.begin}.nearest(index_in(p_.lengths, index));
    }
    return {index, rows_of(p_.query_starts, index, p_.q.sizes[2], BadIndex::query_starts), keys};
  }

  GEMMET_INLINE Query query_at(const Sequence& sequence, Index head, Index row) const {
    const Index place = row + (p_.from_bottom_right ? sequence.keys.end - sequence.queries.end
                                                    : sequence.keys.begin - sequence.queries.begin);
    const Range band{place - p_.before, place + p_.after + 1};
    return {sequence, head, row, band.within(sequence.keys)};
  }

  /// Negative if it is out of range.
  GEMMET_INLINE Index page_of(const Query& query, Index entry, bool is_needed = true) const {
    const Index page = index_in(p_.page_table, query.sequence.index, entry);
    if (page >= 0 && page < p_.k.sizes[0]) return page;
    if (is_needed) team_.report(BadIndex::page_table);
    return -1;
  }

  GEMMET_INLINE static Index row_in(const Array& array, const Query& query) {
    return array.at(query.sequence.index, query.head, query.row);
  }
  GEMMET_INLINE Index row_in(const Array& array, const Query& query, const Pair& pair) const {
    return array.at(pair.batch, key_head_of(query), pair.row);
  }
  GEMMET_INLINE double load(const Array& array, Index row, Index column = 0) const {
    return team_.load(array, row + (column * array.strides[3]));
  }
  GEMMET_INLINE double sink_of(const Query& query) const {
    return p_.sinks ? load(p_.sinks, p_.sinks.at(query.head)) : -HUGE_VAL;
  }

  /// The sum of `term(i)` for each i of `range`, which the lanes share.
  template <class Term>
  GEMMET_INLINE double sum_over(Range range, const Term& term) const {
    double sum = 0;
    for (Index i = range.begin + team_.lane(); i < range.end; i += Team::lanes) sum += term(i);
    return team_.sum(sum);
  }

  /// For a key within the band. False if it is left out.
  GEMMET_INLINE bool find_pair(const Query& query, Index key, Pair& pair) const {
    pair.added = p_.mask ? mask_entry(query, key) : 0;
    if (pair.added == -HUGE_VAL || !locate(query, key, pair, true)) return false;
    const Index of_q = row_in(p_.q, query);
    const Index of_k = row_in(p_.k, query, pair);
    const auto dot = [&](double unit) {
      if constexpr (Team::lanes == 1) {
        if (unit == 1) return team_.dot(p_.q, of_q, p_.k, of_k);
      }
      return sum_over({0, p_.q.sizes[3]}, [&](Index i) {
        return (load(p_.q, of_q, i) * unit) * (load(p_.k, of_k, i) * unit);
      });
    };
    // A capped score is finite, and gives the slope before the mask can absorb it.
    pair.score = wide_score(dot, p_.scale, p_.softcap, p_.softcap == 0 ? pair.added : 0);
    pair.slope = 1;
    if (p_.softcap != 0) {
      const double tangent = pair.score.value / p_.softcap;
      pair.slope -= tangent * tangent;
      pair.score = wide_sum(pair.score, {pair.added});
    }
    // As in the forward call, from whose scores the log-sum-exp was made.
    if (p_.q.dtype != DType::f64 && std::abs(pair.score.value) <= FLT_MAX) {
      pair.score.value = static_cast<float>(pair.score.value);
    }
    return true;
  }

  /// It is complete unless the log-sum-exp is huge.
  GEMMET_INLINE Softmax softmax_of(const Query& query) {
    const double logsumexp = load(p_.logsumexp, row_in(p_.logsumexp, query));
    if (!is_huge(logsumexp)) return {{logsumexp}, 1, query.band.end};
    if (p_.row_scale && !p_.surveys) {
      const double row_scale = load(p_.row_scale, row_in(p_.row_scale, query));
      if (!std::isnan(row_scale)) return {{logsumexp}, 1 / row_scale, query.band.end};
    }
    Softmax softmax{{-HUGE_VAL}, 0, query.band.begin};
    softmax.join({sink_of(query)}, 1);
    if (!p_.mask || std::abs(logsumexp) < 0x1p120) return softmax;
    // Padding masks whole rows with minus infinity or the least number, and needs no products.
    const auto tie = [&](double entry) {
      if (entry == -HUGE_VAL) return 0.0;
      return entry == logsumexp ? 1.0 : HUGE_VAL;
    };
    const double ties =
        p_.mask.dtype == DType::u8
            ? sum_over(query.band, [&](Index key) { return tie(mask_entry(query, key)); })
            : sum_over_rows(p_.mask, row_in(p_.mask, query), 1, query.band, tie);
    if (ties == HUGE_VAL || (ties > 0 && !(score_bound(query) <= 0x1p64))) return softmax;
    if (ties > 0) softmax.join({logsumexp}, ties);
    softmax.next = query.band.end;
    return softmax;
  }

  /// It joins keys only until one leaves `score` no weight, as with huge scores one soon does.
  GEMMET_INLINE double weight_of(const Query& query, Softmax& softmax,
                                 const WideScore& score) const {
    constexpr double weightless = -750;
    if (score.value == -HUGE_VAL) return 0;
    double gap = score - softmax.top;
    for (; softmax.next < query.band.end && !(gap < weightless); ++softmax.next) {
      Pair pair{};
      if (find_pair(query, softmax.next, pair)) softmax.join(pair.score, 1);
      gap = score - softmax.top;
    }
    return std::exp(gap > 0 ? 0 : gap) / softmax.sum;
  }

  /// NaN where a kernel's weights would be wrong with any factor: its scores may differ from the
  /// forward call's by a rounding error, which is harmless only if the mask made them huge.
  GEMMET_INLINE double row_scale_of(const Query& query) {
    const double logsumexp = load(p_.logsumexp, row_in(p_.logsumexp, query));
    if (std::isinf(logsumexp) && !p_.scales_idle_queries) return NAN;
    Softmax softmax = softmax_of(query);
    for (Index key = softmax.next; key < query.band.end; ++key) {
      Pair pair{};
      if (!find_pair(query, key, pair)) continue;
      if (is_huge(pair.score - WideScore{pair.added})) return NAN;
      softmax.join(pair.score, 1);
    }
    if (softmax.sum == 0) return 1;
    const double gap = WideScore{logsumexp} - softmax.top;
    return std::abs(gap) < 32 ? std::exp(gap > 0 ? gap : 0) / softmax.sum : NAN;
  }

 private:
  GEMMET_INLINE static Index index_in(const Array& indices, Index first, Index second = 0) {
    const Index at = indices.at(first, second);
    return indices.dtype == DType::i64 ? static_cast<const Index*>(indices.data)[at]
                                       : static_cast<const std::int32_t*>(indices.data)[at];
  }

  GEMMET_INLINE Range rows_of(const Array& starts, Index index, Index rows, BadIndex which) const {
    if (!starts) return {0, rows};
    const Range given{index_in(starts, index), index_in(starts, index + 1)};
    if (given.begin < 0 || given.end < given.begin || given.end > rows) team_.report(which);
    return given.within({0, rows});
  }

  GEMMET_INLINE Index key_head_of(const Query& query) const {
    return query.head / (p_.q.sizes[1] / p_.k.sizes[1]);
  }

  GEMMET_INLINE bool is_huge(double x) const {
    return std::abs(x) >=
           (p_.q.dtype == DType::f64 ? huge_logsumexp<double> : huge_logsumexp<float>);
  }

  GEMMET_INLINE double mask_entry(const Query& query, Index key) const {
    const Index at = row_in(p_.mask, query) + (key * p_.mask.strides[3]);
    if (p_.mask.dtype != DType::u8) return team_.load(p_.mask, at);
    return static_cast<const std::uint8_t*>(p_.mask.data)[at] == 0 ? -HUGE_VAL : 0;
  }

  /// False if its page is out of range.
  GEMMET_INLINE bool locate(const Query& query, Index key, Pair& pair, bool is_needed) const {
    pair.batch =
        p_.page_table ? page_of(query, key / p_.k.sizes[2], is_needed) : query.sequence.index;
    pair.row = p_.page_table ? key % p_.k.sizes[2] : key;
    return pair.batch >= 0;
  }

  /// The sum of `term(element)` over these columns of so many rows, from the offset `first` on.
  template <class Term>
  GEMMET_INLINE double sum_over_rows(const Array& array, Index first, Index rows, Range columns,
                                     const Term& term) const {
    double sum = 0;
    if constexpr (Team::lanes > 1) {
      columns.begin = team_.add_vectors(array, first, rows, columns, term, sum);
    }
    for (Index row = 0; row < rows && columns.begin < columns.end; ++row) {
      for (Index i = columns.begin + team_.lane(); i < columns.end; i += Team::lanes) {
        sum += term(load(array, first + (row * array.strides[2]), i));
      }
    }
    return team_.sum(sum);
  }

  /// No score of the query is larger. Neighbouring queries share the pass over k.
  GEMMET_INLINE double score_bound(const Query& query) {
    const Index head = (query.sequence.index * p_.k.sizes[1]) + key_head_of(query);
    if (head != bounded_head_) {
      const Range keys = query.sequence.keys;
      const Index rows = p_.page_table ? 1 : keys.end - keys.begin;
      k_bound_ = 0;
      for (Index key = keys.begin; key < keys.end; key += rows) {
        Pair pair{};
        if (!locate(query, key, pair, false)) continue;
        k_bound_ += sum_over_rows(p_.k, row_in(p_.k, query, pair), rows, {0, p_.k.sizes[3]},
                                  [](double x) { return std::isnan(x) ? 0 : std::abs(x); });
      }
      bounded_head_ = head;
    }
    const Index row = row_in(p_.q, query);
    return std::abs(p_.scale) * k_bound_ *
           sum_over({0, p_.q.sizes[3]}, [&](Index i) { return std::abs(load(p_.q, row, i)); });
  }

  const Params& p_;
  const Team& team_;
  Index bounded_head_ = -1;
  double k_bound_ = 0;
};

}  // namespace gemmet::detail::attention_loops
