#pragma once

#include <gemmet/conv.hpp>

#include "families/conv.hpp"
#include "ops/call.hpp"

namespace gemmet::detail {

/// Checks a one-shot call. Tests and benchmarks use it to run candidates that no rule picks.
Call check_conv(const ContextState& state, const ConstView& x, const ConstView& w, const View& out,
                const ConvOptions& options);

}  // namespace gemmet::detail
