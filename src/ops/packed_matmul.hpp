#pragma once

#include "ops/call.hpp"
#include "ops/packed_operands.hpp"

namespace gemmet::detail {

/// Checks a matmul by packed weights whose k is not 0, and runs nothing.
Call check_packed_matmul(const ContextState& state, const ConstView& a, const PackedOperands& b,
                         const View& out, const MatmulOptions& options);

}  // namespace gemmet::detail
