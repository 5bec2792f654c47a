#pragma once

// One run of attention: where its sequences, queries and keys lie.

#include <algorithm>

#include "families/attention.hpp"

namespace gemmet::detail::cpu::attention {

struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  /// The part that lies in `other`.
  Extent within(const Extent& other) const {
    const std::int64_t first = std::clamp(begin, other.begin, other.end);
    return {first, std::clamp(end, first, other.end)};
  }
  bool covers(const Extent& other) const { return begin <= other.begin && other.end <= end; }
};

struct Sequence {
  /// Its batch in every operand, and its row of the page table.
  std::int64_t index = 0;
  /// Its rows of q, mask, out and logsumexp.
  Extent queries;
  /// Its rows of k and v, and mask's columns. With pages they begin at 0.
  Extent keys;
};

/// One head of one query.
struct Query {
  std::int64_t head;
  /// Of q, mask, out and logsumexp.
  std::int64_t row;
  /// The keys that the causal mask and the window leave it, counted from the sequence's first.
  Extent band;
};

/// An operand of up to four dimensions, with strides in elements.
struct HeadArray {
  HeadArray(const Operand& operand, std::byte* first);

  std::byte* at(std::int64_t in_batch, std::int64_t in_heads, std::int64_t in_rows,
                std::int64_t in_columns = 0) const {
    return data + (element_bytes * ((in_batch * batch) + (in_heads * head) + (in_rows * row) +
                                    (in_columns * column)));
  }
  std::byte* at(const Sequence& sequence, const Query& query, std::int64_t in_columns = 0) const {
    return at(sequence.index, query.head, query.row, in_columns);
  }

  std::byte* data;
  std::int64_t element_bytes;
  std::int64_t batch;
  std::int64_t head;
  std::int64_t row;
  std::int64_t column;
};

class Call {
 public:
  /// Refuses starts that are out of order, and a page out of range that some query needs.
  Call(const AttentionProblem& its_problem, const AttentionArguments& its_arguments);

  Sequence sequence(std::int64_t index) const;
  /// The first row of a packed sequence, or the end of the last.
  std::int64_t query_start(std::int64_t index) const;
  /// The keys that some query in these rows keeps. There is at least one row.
  Extent band(const Sequence& sequence, const Extent& rows) const;
  /// Minus infinity if there are no sinks.
  double sink(std::int64_t head) const;
  void store_logsumexp(const Sequence& sequence, const Query& query, double value) const;
  /// Gives the rows before the first packed sequence and after the last their 0 and minus infinity.
  void clear_spare_rows() const;

  /// Calls `visit(key, its row of k, its row of v)`, for keys within some query's band.
  template <class Visit>
  void for_each_key(const Sequence& sequence, std::int64_t key_head, const Extent& keys,
                    const Visit& visit) const {
    for (std::int64_t key = keys.begin; key < keys.end;) {
      const auto [batch, rows] = run_from(sequence, {key, keys.end});
      for (std::int64_t row = rows.begin; row < rows.end; ++row, ++key) {
        visit(key, k.at(batch, key_head, row), v.at(batch, key_head, row));
      }
    }
  }

  const AttentionProblem& problem;
  const AttentionArguments& arguments;
  const HeadArray q;
  const HeadArray k;
  const HeadArray v;
  const HeadArray mask;
  const HeadArray out;

 private:
  /// Neighbouring rows of k and v, in one batch or page.
  struct Run {
    std::int64_t batch;
    Extent rows;
  };
  /// The run that holds the first of these keys.
  Run run_from(const Sequence& sequence, const Extent& keys) const;
  std::int64_t page_at(std::int64_t sequence, std::int64_t entry) const;
  void check_pages() const;

  const HeadArray logsumexp_;
};

}  // namespace gemmet::detail::cpu::attention
