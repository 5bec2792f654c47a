#pragma once

#include <gemmet/matmul.hpp>

#include "ops/call.hpp"

namespace gemmet::detail {

/// Checks a one-shot call. Tests and benchmarks use it to run candidates that no rule picks.
Call check_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                  const View& out, const MatmulOptions& options);

}  // namespace gemmet::detail
