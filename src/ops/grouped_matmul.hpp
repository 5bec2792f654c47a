#pragma once

#include <gemmet/grouped_matmul.hpp>

#include "ops/call.hpp"
#include "ops/packed_operands.hpp"

namespace gemmet::detail {

/// These check a grouped_matmul, and run nothing.
Call check_grouped_matmul(const ContextState& state, const ConstView& x, const ConstView& w,
                          const ConstView& ends, const View& out,
                          const GroupedMatmulOptions& options);
Call check_grouped_matmul(const ContextState& state, const ConstView& x, const PackedOperands& w,
                          const ConstView& ends, const View& out,
                          const GroupedMatmulOptions& options);

}  // namespace gemmet::detail
