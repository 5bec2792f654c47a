#pragma once

// Checked one-shot calls, for the command to tune and time.

#include <gemmet/conv_transpose.hpp>

#include "ops/call.hpp"

namespace gemmet::detail {

/// With no preactivation.
Call check_conv_transpose(const ContextState& state, const ConstView& x, const ConstView& w,
                          const View& out, const ConvTransposeOptions& options);
/// conv_backward for dw alone, with no addends, activation or alpha.
Call check_filter_gradient(const ContextState& state, const ConstView& x, const ConstView& w,
                           const ConstView& dout, const View& dw, bool accumulate,
                           const ConvOptions& options);

}  // namespace gemmet::detail
