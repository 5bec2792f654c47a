#pragma once

// attention_backward as plain loops in f64, for any problem and with no workspace. Each task
// gathers all the addends of a few outputs, so broadcasts and shared pages need no atomics. A CPU
// thread or a GPU warp runs a task. C++17, for nvcc.

#include <cmath>
#include <cstdint>
#include <gemmet/dtype.hpp>

#include "core/bad_index.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::attention_loops {

using Index = std::int64_t;

/// An operand of up to four dimensions. An absent or empty one is null.
struct Array {
  GEMMET_INLINE explicit operator bool() const { return data != nullptr; }
  GEMMET_INLINE Index at(Index batch, Index head = 0, Index row = 0, Index column = 0) const {
    return (batch * strides[0]) + (head * strides[1]) + (row * strides[2]) + (column * strides[3]);
  }

  void* data = nullptr;
  DType dtype = DType::f32;
  Index sizes[4] = {1, 1, 1, 1};
  Index strides[4] = {};
};

/// AttentionBackwardProblem has the meanings.
struct Params {
  enum class Job : std::uint8_t { survey, dq, dk, dv, dmask, dsinks };

  Array q, k, v, mask, sinks, lengths, page_table, query_starts, key_starts, out, logsumexp;
  Array dout, dlogsumexp, row_scale, dq, dk, dv, dmask, dsinks;
  Index sequences = 0;
  Index keys = 0;
  Index before = 0;
  Index after = 0;
  bool from_bottom_right = false;
  bool accumulate = false;
  /// Whether to check the pages and write row_scale, in place of the gradients.
  bool surveys = false;
  double scale = 1;
  double softcap = 0;

  /// What a job writes, or for a survey, an array of as many rows.
  GEMMET_INLINE const Array& target(Job job) const {
    switch (job) {
      case Job::survey: return logsumexp;
      case Job::dq: return dq;
      case Job::dk: return dk;
      case Job::dv: return dv;
      case Job::dmask: return dmask;
      default: return dsinks;
    }
  }

  /// The tasks of one row, where a task of dq, dk or dv has `columns`.
  GEMMET_INLINE Index row_tasks(Job job, Index columns) const {
    const Index size = target(job).sizes[3];
    return job == Job::dmask ? size : (size + columns - 1) / columns;
  }

  GEMMET_INLINE Index tasks(Job job, Index columns) const {
    const Array& array = target(job);
    if (!array || surveys != (job == Job::survey)) return 0;
    if (surveys && !row_scale && !page_table) return 0;
    return array.sizes[0] * array.sizes[1] * array.sizes[2] * row_tasks(job, columns);
  }
};

inline constexpr int job_count = 6;

/// `Team` is those who run a task together. It has `lanes`, `lane()`, `sum(value)` over the lanes,
/// `load(array, offset)`, `store(array, offset, value)` and `report(bad index)`. Each lane sums up
/// to `lane_columns` columns.
template <class Team>
class Loops {
 public:
  using Job = Params::Job;
  static constexpr Index columns = Index{Team::lanes} * Team::lane_columns;

  GEMMET_INLINE Loops(const Params& params, const Team& team) : p_(params), team_(team) {}

  GEMMET_INLINE void run(Job job, Index task) const {
    const Array& target = p_.target(job);
    const Index row_tasks = p_.row_tasks(job, columns);
    const Index row = task / row_tasks;
    const Place place{row / target.sizes[2] / target.sizes[1],
                      row / target.sizes[2] % target.sizes[1], row % target.sizes[2],
                      task % row_tasks * (job == Job::dmask ? 1 : columns)};
    const bool has_columns = job == Job::dq || job == Job::dk || job == Job::dv;
    const Index count = has_columns ? least(columns, target.sizes[3] - place.column) : 1;
    double sums[Team::lane_columns];
    for (int i = 0; i < Team::lane_columns && i * Team::lanes < count; ++i) sums[i] = 0;
    gather(job, place, count, sums);

    if (job == Job::survey && !p_.row_scale) return;
    const Array& to = job == Job::survey ? p_.row_scale : target;
    const bool adds = p_.accumulate && (job == Job::dmask || job == Job::dsinks);
    for_each_column(count, [&](int i, Index column) {
      const Index at = to.at(place.batch, place.head, place.row, place.column + column);
      team_.store(to, at, adds ? team_.load(to, at) + sums[i] : sums[i]);
    });
  }

 private:
  struct Range {
    GEMMET_INLINE bool has(Index index) const { return begin <= index && index < end; }
    Index begin;
    Index end;
  };
  struct Place {
    Index batch;
    Index head;
    Index row;
    Index column;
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
    double score;
    /// The score's derivative by the dot product.
    double slope;
  };

  GEMMET_INLINE static Index least(Index x, Index y) { return x < y ? x : y; }
  GEMMET_INLINE static Index clamped(Index x, Range to) {
    return x < to.begin ? to.begin : least(x, to.end);
  }
  GEMMET_INLINE static Range within(Range range, Range all) {
    const Index begin = clamped(range.begin, all);
    return {begin, clamped(range.end, {begin, all.end})};
  }
  /// The indices that add to a gradient at `index`: all, where it has a size of 1.
  GEMMET_INLINE static Range summed(Index size, Index index, Range all) {
    return size == 1 ? all : within({index, index + 1}, all);
  }
  GEMMET_INLINE static Index index_in(const Array& indices, Index first, Index second = 0) {
    const Index at = indices.at(first, second);
    return indices.dtype == DType::i64 ? static_cast<const Index*>(indices.data)[at]
                                       : static_cast<const std::int32_t*>(indices.data)[at];
  }

  template <class Visit>
  GEMMET_INLINE void for_each_column(Index count, const Visit& visit) const {
    for (int i = 0; i < Team::lane_columns && team_.lane() + (i * Team::lanes) < count; ++i) {
      visit(i, team_.lane() + (i * Team::lanes));
    }
  }

  GEMMET_INLINE Range rows_of(const Array& starts, Index index, Index rows, BadIndex which) const {
    if (!starts) return {0, rows};
    const Range given{index_in(starts, index), index_in(starts, index + 1)};
    if (given.begin < 0 || given.end < given.begin || given.end > rows) team_.report(which);
    return within(given, {0, rows});
  }

  GEMMET_INLINE Sequence sequence_at(Index index) const {
    Range keys = rows_of(p_.key_starts, index, p_.keys, BadIndex::key_starts);
    if (p_.lengths) {
      keys.end = keys.begin + clamped(index_in(p_.lengths, index), {0, keys.end - keys.begin});
    }
    return {index, rows_of(p_.query_starts, index, p_.q.sizes[2], BadIndex::query_starts), keys};
  }

  GEMMET_INLINE Query query_at(const Sequence& sequence, Index head, Index row) const {
    const Index place = row + (p_.from_bottom_right ? sequence.keys.end - sequence.queries.end
                                                    : sequence.keys.begin - sequence.queries.begin);
    return {sequence, head, row, within({place - p_.before, place + p_.after + 1}, sequence.keys)};
  }

  /// Negative if it is out of range.
  GEMMET_INLINE Index page_of(const Query& query, Index entry) const {
    const Index page = index_in(p_.page_table, query.sequence.index, entry);
    if (page >= 0 && page < p_.k.sizes[0]) return page;
    team_.report(BadIndex::page_table);
    return -1;
  }

  GEMMET_INLINE static Index row_in(const Array& array, const Query& query) {
    return array.at(query.sequence.index, query.head, query.row);
  }
  GEMMET_INLINE Index row_in(const Array& array, const Query& query, const Pair& pair) const {
    return array.at(pair.batch, query.head / (p_.q.sizes[1] / p_.k.sizes[1]), pair.row);
  }
  GEMMET_INLINE double value_of(const Array& array, const Query& query) const {
    return team_.load(array, row_in(array, query));
  }

  GEMMET_INLINE double dot(const Array& x, Index x_row, const Array& y, Index y_row) const {
    double sum = 0;
    for (Index i = team_.lane(); i < x.sizes[3]; i += Team::lanes) {
      sum += team_.load(x, x_row + (i * x.strides[3])) * team_.load(y, y_row + (i * y.strides[3]));
    }
    return team_.sum(sum);
  }

  /// For a key within the band. False if it is left out. With `absorbs`, the score is taken as 0.
  GEMMET_INLINE bool find_pair(const Query& query, Index key, Pair& pair,
                               bool absorbs = false) const {
    double added = 0;
    if (p_.mask) {
      const Index at = row_in(p_.mask, query) + (key * p_.mask.strides[3]);
      if (p_.mask.dtype == DType::u8) {
        if (static_cast<const std::uint8_t*>(p_.mask.data)[at] == 0) return false;
      } else {
        added = team_.load(p_.mask, at);
        if (added == -HUGE_VAL) return false;
      }
    }
    pair = {query.sequence.index, key, 0, p_.scale};
    if (p_.page_table) {
      pair.batch = page_of(query, key / p_.k.sizes[2]);
      pair.row = key % p_.k.sizes[2];
      if (pair.batch < 0) return false;
    }
    if (!absorbs) {
      pair.score = p_.scale * dot(p_.q, row_in(p_.q, query), p_.k, row_in(p_.k, query, pair));
    }
    if (p_.softcap != 0) {
      const double tangent = std::tanh(pair.score / p_.softcap);
      pair.score = p_.softcap * tangent;
      pair.slope *= 1 - (tangent * tangent);
    }
    pair.score += added;
    // As in the forward call, from whose scores the log-sum-exp was made.
    if (p_.q.dtype != DType::f64) pair.score = static_cast<float>(pair.score);
    return true;
  }

  GEMMET_INLINE double weight_of(const Query& query, double score) const {
    if (score == -HUGE_VAL) return 0;
    const double gap = score - value_of(p_.logsumexp, query);
    return std::exp(gap > 0 ? 0 : gap);
  }
  GEMMET_INLINE double sink_weight(const Query& query) const {
    return p_.sinks ? weight_of(query, team_.load(p_.sinks, p_.sinks.at(query.head))) : 0;
  }

  /// Sums the weights again where the log-sum-exp is too large to hold their logarithm to 2^-6.
  GEMMET_INLINE double row_scale_of(const Query& query) const {
    if (p_.row_scale && !p_.surveys) return value_of(p_.row_scale, query);
    const bool is_f64 = p_.q.dtype == DType::f64;
    const double size = std::abs(value_of(p_.logsumexp, query));
    if (!p_.mask || p_.mask.dtype == DType::u8 || !(size >= (is_f64 ? 0x1p47 : 0x1p18))) return 1;
    if (size == HUGE_VAL) return 1;
    double sum = sink_weight(query);
    for (Index key = query.band.begin; key < query.band.end; ++key) {
      Pair pair{};
      if (find_pair(query, key, pair, size > 0x1p120)) sum += weight_of(query, pair.score);
    }
    return sum > 0 ? 1 / sum : 1;
  }

  GEMMET_INLINE double delta_of(const Query& query) const {
    return dot(p_.dout, row_in(p_.dout, query), p_.out, row_in(p_.out, query)) -
           (p_.dlogsumexp ? value_of(p_.dlogsumexp, query) : 0);
  }

  /// Visits the queries that may add to the target at `place`.
  GEMMET_INLINE void gather(Job job, const Place& place, Index count, double* sums) const {
    const Index* const sizes = p_.target(job).sizes;
    const bool is_of_key = job == Job::dk || job == Job::dv;
    const Index heads = p_.q.sizes[1];
    const Index group = is_of_key ? heads / p_.k.sizes[1] : 1;
    const Range own_heads =
        sizes[1] == 1 ? Range{0, heads} : Range{place.head * group, (place.head + 1) * group};
    const Range sequences =
        summed(is_of_key && p_.page_table ? 1 : sizes[0], place.batch, {0, p_.sequences});
    for (Index index = sequences.begin; index < sequences.end; ++index) {
      const Sequence sequence = sequence_at(index);
      if (is_of_key && !p_.page_table && !sequence.keys.has(place.row)) continue;
      const Range rows = summed(is_of_key ? 1 : sizes[2], place.row, sequence.queries);
      for (Index head = own_heads.begin; head < own_heads.end; ++head) {
        for (Index row = rows.begin; row < rows.end; ++row) {
          add_query(job, place, query_at(sequence, head, row), count, sums);
        }
      }
    }
  }

  GEMMET_INLINE void add_query(Job job, const Place& place, const Query& query, Index count,
                               double* sums) const {
    const bool is_of_key = job == Job::dk || job == Job::dv;
    Range keys = query.band;
    Index step = 1;
    if (job == Job::dmask) keys = summed(p_.dmask.sizes[3], place.column, keys);
    if (is_of_key && !p_.page_table) keys = within({place.row, place.row + 1}, keys);
    if (p_.page_table && keys.begin < keys.end && (is_of_key || job == Job::survey)) {
      // One key of each page.
      step = p_.k.sizes[2];
      if (is_of_key) keys.begin += (place.row - (keys.begin % step) + step) % step;
      for (Index entry = keys.begin / step; p_.surveys && entry * step < keys.end; ++entry) {
        page_of(query, entry);
      }
    }
    if (job != Job::survey && job != Job::dsinks && keys.begin >= keys.end) return;

    const double row_scale = row_scale_of(query);
    if (job == Job::survey) {
      sums[0] = row_scale;
      return;
    }
    const double delta = job == Job::dv ? 0 : delta_of(query);
    if (job == Job::dsinks) {
      if (team_.load(p_.sinks, p_.sinks.at(query.head)) == -HUGE_VAL) return;
      sums[0] -= sink_weight(query) * row_scale * delta;
      return;
    }
    for (Index key = keys.begin; key < keys.end; key += step) {
      if (is_of_key && p_.page_table && page_of(query, key / step) != place.batch) continue;
      Pair pair{};
      if (!find_pair(query, key, pair)) continue;
      add_pair(job, place, query, pair, row_scale, delta, count, sums);
    }
  }

  GEMMET_INLINE void add_pair(Job job, const Place& place, const Query& query, const Pair& pair,
                              double row_scale, double delta, Index count, double* sums) const {
    double factor = weight_of(query, pair.score) * row_scale;
    if (job != Job::dv) {
      factor *= dot(p_.dout, row_in(p_.dout, query), p_.v, row_in(p_.v, query, pair)) - delta;
    }
    if (job == Job::dmask) {
      sums[0] += factor;
      return;
    }
    if (job != Job::dv) factor *= pair.slope;
    const Array& from = job == Job::dq ? p_.k : (job == Job::dk ? p_.q : p_.dout);
    const Index row = job == Job::dq ? row_in(from, query, pair) : row_in(from, query);
    for_each_column(count, [&](int i, Index column) {
      sums[i] += factor * team_.load(from, row + ((place.column + column) * from.strides[3]));
    });
  }

  const Params& p_;
  const Team& team_;
};

}  // namespace gemmet::detail::attention_loops
