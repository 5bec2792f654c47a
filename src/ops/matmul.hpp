#pragma once

#include <gemmet/matmul.hpp>

#include "families/matmul.hpp"
#include "ops/call.hpp"

namespace gemmet::detail {

/// Checks a one-shot call. Tests and benchmarks use it to run candidates that no rule picks.
Call check_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                  const View& out, const MatmulOptions& options);

/// matmul, for an operation that has its own names for the operands.
void matmul_as(const Names<MatmulProblem>& names, Context& ctx, const ConstView& a,
               const ConstView& b, const View& out, const MatmulOptions& options);

}  // namespace gemmet::detail
