#pragma once

// attention_backward as plain loops, for any problem and with no workspace. Each task gathers all
// the addends of a few outputs, so broadcasts and shared pages need no atomics. A CPU thread or a
// GPU warp runs a task. Nothing overflows on the way to a result, so these loops also do again what
// a fast kernel leaves not finite. C++17, for nvcc.

#include "backends/common/attention_loops_rows.hpp"

namespace gemmet::detail::attention_loops {

/// `Team` is those who run a task together. It has `lanes`, `lane()`, `sum(value)` over the lanes,
/// `load(array, offset)`, `store(array, offset, value)` and `report(bad index)`. Each lane sums up
/// to `lane_columns` columns. A team of one lane also has `dot(array, offset, array, offset)`, and
/// any other `add_vectors`.
template <class Team>
class Loops {
 public:
  using Job = Params::Job;
  static constexpr Index columns = Index{Team::lanes} * Team::lane_columns;

  GEMMET_INLINE Loops(const Params& params, const Team& team)
      : p_(params), team_(team), rows_(params, team) {}

  GEMMET_INLINE void run(Job job, Index task) {
    const Array& target = p_.target(job);
    const Index row_tasks = p_.row_tasks(job, columns);
    const Index row = task / row_tasks;
    job_ = job;
    place_ = {row / target.sizes[2] / target.sizes[1], row / target.sizes[2] % target.sizes[1],
              row % target.sizes[2], task % row_tasks * (job == Job::dmask ? 1 : columns)};
    const bool has_columns = job == Job::dq || is_of_key();
    count_ = has_columns ? Range{0, columns}.nearest(target.sizes[3] - place_.column) : 1;
    const Array& to = job == Job::survey ? p_.row_scale : target;
    const auto offset = [&](Index column) {
      return to.at(place_.batch, place_.head, place_.row, column);
    };
    const auto stays = [&](Index column) {
      return p_.redoes && std::isfinite(team_.load(to, offset(column)));
    };
    // What stays counts as settled.
    for_each_column([&](WideScore& sum, Index column) { sum = {stays(column) ? NAN : 0}; });
    if (p_.redoes && is_settled()) return;
    gather();

    if (!to) return;
    const bool adds = p_.accumulate && !p_.redoes && (job == Job::dmask || job == Job::dsinks);
    const double factor = job == Job::dq || job == Job::dk ? p_.scale : 1;
    for_each_column([&](const WideScore& sum, Index column) {
      if (stays(column)) return;
      const WideScore before{adds ? team_.load(to, offset(column)) : 0};
      team_.store(to, offset(column),
                  static_cast<double>(wide_sum(wide_product(sum, factor), before)));
    });
  }

 private:
  struct Place {
    Index batch;
    Index head;
    Index row;
    Index column;
  };

  /// The indices that add to a gradient at `index`: all, where it has a size of 1.
  GEMMET_INLINE static Range summed(Index size, Index index, Range all) {
    return size == 1 ? all : Range{index, index + 1}.within(all);
  }

  GEMMET_INLINE bool is_of_key() const { return job_ == Job::dk || job_ == Job::dv; }

  template <class Visit>
  GEMMET_INLINE void for_each_column(const Visit& visit) {
    for (int i = 0; i < Team::lane_columns && team_.lane() + (i * Team::lanes) < count_; ++i) {
      visit(sums_[i], place_.column + team_.lane() + (i * Team::lanes));
    }
  }

  /// Whether every sum is NaN, which no addend changes.
  GEMMET_INLINE bool is_settled() {
    bool is_open = false;
    for_each_column([&](const WideScore& sum, Index) { is_open |= !std::isnan(sum.value); });
    return team_.sum(is_open ? 1 : 0) == 0;
  }

  /// Visits the queries that may add to the task's outputs.
  GEMMET_INLINE void gather() {
    const Index* const sizes = p_.target(job_).sizes;
    const Index heads = p_.q.sizes[1];
    const Index group = is_of_key() ? heads / p_.k.sizes[1] : 1;
    const Range own_heads =
        sizes[1] == 1 ? Range{0, heads} : Range{place_.head * group, (place_.head + 1) * group};
    const Range sequences =
        summed(is_of_key() && p_.page_table ? 1 : sizes[0], place_.batch, {0, p_.sequences});
    for (Index index = sequences.begin; index < sequences.end; ++index) {
      const Sequence sequence = rows_.sequence_at(index);
      if (is_of_key() && !p_.page_table && !sequence.keys.has(place_.row)) continue;
      const Range rows = summed(is_of_key() ? 1 : sizes[2], place_.row, sequence.queries);
      for (Index head = own_heads.begin; head < own_heads.end; ++head) {
        for (Index row = rows.begin; row < rows.end; ++row) {
          const Query query = rows_.query_at(sequence, head, row);
          if (job_ == Job::survey) {
            survey(query);
          } else if (!add_query(query)) {
            return;
          }
        }
      }
    }
  }

  GEMMET_INLINE void survey(const Query& query) {
    if (p_.page_table && query.band.begin < query.band.end) {
      const Index size = p_.k.sizes[2];
      for (Index entry = query.band.begin / size; entry * size < query.band.end; ++entry) {
        rows_.page_of(query, entry);
      }
    }
    if (p_.row_scale) sums_[0] = {rows_.row_scale_of(query)};
  }

  /// False once the task is settled.
  GEMMET_INLINE bool add_query(const Query& query) {
    Range keys = query.band;
    Index step = 1;
    if (job_ == Job::dsinks) keys = {0, 1};
    if (job_ == Job::dmask) keys = summed(p_.dmask.sizes[3], place_.column, keys);
    if (is_of_key() && !p_.page_table) keys = Range{place_.row, place_.row + 1}.within(keys);
    if (is_of_key() && p_.page_table && keys.begin < keys.end) {
      // One key of each page.
      step = p_.k.sizes[2];
      keys.begin += (place_.row - (keys.begin % step) + step) % step;
    }
    Softmax softmax{{}, 0, -1};
    for (Index key = keys.begin; key < keys.end; key += step) {
      if (is_of_key() && p_.page_table && rows_.page_of(query, key / step) != place_.batch) {
        continue;
      }
      Pair pair{};
      if (job_ == Job::dsinks) pair.score = {rows_.sink_of(query)};
      if (job_ == Job::dsinks ? pair.score.value == -HUGE_VAL
                              : !rows_.find_pair(query, key, pair)) {
        continue;
      }
      if (softmax.next < 0) softmax = rows_.softmax_of(query);
      add_pair(query, pair, rows_.weight_of(query, softmax, pair.score));
      if (is_settled()) return false;
    }
    return true;
  }

  /// dout . v - delta, where a sink's v is 0. It is exact where one key has all the weight.
  GEMMET_INLINE WideScore advantage_of(const Query& query, const Pair& pair) const {
    const Index of_dout = rows_.row_in(p_.dout, query);
    const Index of_out = rows_.row_in(p_.out, query);
    const Index of_v = rows_.row_in(p_.v, query, pair);
    const auto dot = [&](double unit) {
      return rows_.sum_over({0, p_.out.sizes[3]}, [&](Index i) {
        const double value = job_ == Job::dsinks ? 0 : rows_.load(p_.v, of_v, i);
        return (rows_.load(p_.dout, of_dout, i) * unit) *
               ((value * unit) - (rows_.load(p_.out, of_out, i) * unit));
      });
    };
    const Array& direct = p_.dlogsumexp;
    return wide_score(dot, 1, 0, direct ? rows_.load(direct, rows_.row_in(direct, query)) : 0);
  }

  GEMMET_INLINE void add_pair(const Query& query, const Pair& pair, double weight) {
    const bool has_columns = job_ == Job::dq || is_of_key();
    const WideScore factor =
        job_ == Job::dv
            ? WideScore{weight}
            : wide_product(advantage_of(query, pair), has_columns ? weight * pair.slope : weight);
    const Array& from = job_ == Job::dq ? p_.k : (job_ == Job::dk ? p_.q : p_.dout);
    const Index row = job_ == Job::dq ? rows_.row_in(from, query, pair) : rows_.row_in(from, query);
    for_each_column([&](WideScore& sum, Index column) {
      sum = wide_sum(sum, wide_product(factor, has_columns ? rows_.load(from, row, column) : 1));
    });
  }

  const Params& p_;
  const Team& team_;
  Rows<Team> rows_;
  Job job_{};
  Place place_{};
  /// The task's outputs, and this lane's share of their sums.
  Index count_ = 0;
  WideScore sums_[Team::lane_columns];
};

}  // namespace gemmet::detail::attention_loops
