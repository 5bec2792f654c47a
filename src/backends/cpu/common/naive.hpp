#pragma once

#include "families/conv.hpp"
#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

/// Any GEMM or convolution, one row of outputs at a time, with no workspace.
Offer naive(const MatmulProblem& problem, const Planner& planner);
Offer naive(const ConvProblem& problem, const Planner& planner);

template <class P>
double naive_seconds(const P& problem) {
  return operation_count(problem) / 1e9;
}

}  // namespace gemmet::detail::cpu
