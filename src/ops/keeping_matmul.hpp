#pragma once

#include <gemmet/matmul.hpp>

namespace gemmet::detail {

/// `matmul`, for a call that has a preactivation.
void keeping_matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                    const MatmulOptions& options);

}  // namespace gemmet::detail
