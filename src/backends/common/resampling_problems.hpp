#pragma once

// The three families that are resamplings.

#include "backends/common/resampling.hpp"
#include "families/pool_backward.hpp"
#include "families/resize.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// A resampling without its addresses, and the operands that take each part.
struct ResamplingProblem {
  Resampling work;
  Operand source;
  Operand marks;
  Operand target;

  /// Whether no target has so many addends that a plain sum would lose its accuracy.
  bool has_short_sums() const;
};

ResamplingProblem resampling_of(const PoolBackwardProblem& problem);
ResamplingProblem resampling_of(const ResizeProblem& problem);
ResamplingProblem resampling_of(const ResizeBackwardProblem& problem);

inline void bind_resampling(Resampling& work, const PoolBackwardOperands<std::byte*>& data) {
  work.source = data.dout;
  work.marks = data.x;
  if (work.has_marks()) work.marks = work.weights == Weights::tap ? data.taps : data.indices;
  work.target = data.dx;
}

inline void bind_resampling(Resampling& work, const ResizeOperands<std::byte*>& data) {
  work.source = data.x;
  work.target = data.out;
}

inline void bind_resampling(Resampling& work, const ResizeBackwardOperands<std::byte*>& data) {
  work.source = data.dout;
  work.target = data.dx;
}

/// For a maximum's gradient from x alone: pools again, for the taps or the indices.
Offer pool_again(const PoolBackwardProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
