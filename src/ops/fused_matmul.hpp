#pragma once

#include <gemmet/matmul.hpp>

#include "ops/call.hpp"

namespace gemmet::detail {

/// Whether the call is a FusedMatmulProblem.
inline bool has_norm_or_gate(const MatmulOptions& options) {
  return options.norm || options.gate || options.gate_bias;
}

/// `check_matmul` and `matmul`, for such a call.
Call check_fused_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                        const View& out, const MatmulOptions& options);
void fused_matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                  const MatmulOptions& options);

}  // namespace gemmet::detail
