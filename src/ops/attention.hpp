#pragma once

#include <gemmet/attention.hpp>

#include "ops/call.hpp"

namespace gemmet::detail {

/// Checks a call of `attention`, and runs nothing.
Call check_attention(const ContextState& state, const ConstView& q, const ConstView& k,
                     const ConstView& v, const View& out, const AttentionOptions& options);

}  // namespace gemmet::detail
