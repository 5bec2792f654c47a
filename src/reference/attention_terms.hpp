#pragma once

// One query's scores, for the references of attention and of its backward pass.

#include "reference/attention.hpp"

namespace gemmet::reference {

/// Scores and sums may pass the largest f64.
using Long = long double;

/// A key that the query keeps, or the sink.
struct Term {
  /// Where k and v hold it. The sink's row is negative.
  std::int64_t batch = 0;
  std::int64_t row = -1;
  /// Its column of the mask.
  std::int64_t column = 0;
  double added = 0;
  Long score = 0;
  /// A bound on the score's rounding error.
  Long error = 0;
  /// Whether any order of summing gives one score, so that a tie stays a tie.
  bool is_repeatable = true;
  /// The softcap's derivative, and a bound on its error.
  double slope = 1;
  double slope_error = 0;
};

/// For the query at `index`, as `attention` takes it.
std::vector<Term> terms_of(const AttentionInputs& inputs, const AttentionOptions& options,
                           const Dims& index);

inline std::int64_t key_head_of(const AttentionInputs& inputs, std::int64_t head) {
  return head / (inputs.q.layout.shape()[1] / inputs.k.layout.shape()[1]);
}

}  // namespace gemmet::reference
