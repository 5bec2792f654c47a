#pragma once

#include <gemmet/matmul.hpp>

#include "ops/call.hpp"

namespace gemmet::detail {

/// Checks a one-shot call. Tests and benchmarks use it to run candidates that no rule picks.
Call check_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                  const View& out, const MatmulOptions& options);

/// The same for an operation that is a product, and has its own names for the operands.
Call check_matmul_as(const Names& names, const ContextState& state, const ConstView& a,
                     const ConstView& b, const View& out, const MatmulOptions& options);

}  // namespace gemmet::detail
