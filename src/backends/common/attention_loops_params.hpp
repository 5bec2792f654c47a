#pragma once

// What attention_loops.hpp is given. C++17, for nvcc.

#include <cstdint>
#include <gemmet/dtype.hpp>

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
  /// Whether to write only the elements that are not finite. It never accumulates.
  bool redoes = false;
  /// Whether a query with no key needs a finite row_scale, which takes a pass over its mask.
  bool scales_idle_queries = true;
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

}  // namespace gemmet::detail::attention_loops
