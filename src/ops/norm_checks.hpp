#pragma once

// The checks that all norms share.

#include <limits>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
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

/// Every operand is f64, or each is f32 or one and the same 16-bit float. x comes first.
template <class P>
void check_mixed_dtypes(const Request<P>& request) {
  const P& problem = request.problem;
  // The first operand that is not f32, or x if that is f64, decides what the others may be.
  std::size_t decider = 0;
  for (std::size_t i = 1; i < problem.operand_count(); ++i) {
    const Operand& operand = problem.operand(i);
    const DType dtype = problem.operand(decider).dtype;
    if (!operand || operand.dtype == dtype || operand.dtype == accumulator_of(dtype)) continue;
    if (dtype != DType::f32 || !is_16_bit_float(operand.dtype)) {
      refuse(operand_at(request.names, i), "is {}, but {} of {} takes {}{}",
             to_string(operand.dtype), operand_at(request.names, decider), to_string(dtype),
             to_string(dtype),
             dtype == DType::f32 ? ", f16 or bf16" : (dtype == DType::f64 ? "" : " or f32"));
    }
    decider = i;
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
