#pragma once

// The checks that all norms share.

#include <limits>

#include "families/norm.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {

/// out is like x, and every other operand has x's dtype or its accumulator's.
template <class P>
void check_norm_dtypes(const Request<P>& request) {
  const P& problem = request.problem;
  const DType dtype = problem.x.dtype;
  check_like_x(problem.x, problem.out, problem.name());
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    check_same_or_accumulator(problem.operand(i), operand_at(request.names, i), dtype, "x");
  }
}

inline NormValues norm_values(double epsilon, DType dtype) {
  if (!(epsilon >= 0 && epsilon <= std::numeric_limits<float>::max())) {
    refuse("epsilon", "must be from 0 to the largest f32, not {}", epsilon);
  }
  check_range(epsilon, dtype, "epsilon");
  return {epsilon};
}

}  // namespace gemmet::detail
