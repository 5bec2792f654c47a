#pragma once

#include <gemmet/grouped_matmul.hpp>
#include <optional>

namespace gemmet {

struct GroupedMatmulGradients {
  std::optional<View> dx = std::nullopt;
  std::optional<View> dw = std::nullopt;
  std::optional<View> dbias = std::nullopt;
  std::optional<View> dgate = std::nullopt;
  std::optional<View> dgate_bias = std::nullopt;
  std::optional<View> drow_weights = std::nullopt;
  std::optional<View> dresidual = std::nullopt;
  /// For dw, dgate and their biases' gradients.
  bool accumulate = false;
};

/// An empty group's gradients are 0, as are those of rows past the last end. The forward products
/// are repeated where an activation, a gate or drow_weights needs them.
GEMMET_API void grouped_matmul_backward(Context& ctx, const ConstView& x, const ConstView& w,
                                        const ConstView& ends, const ConstView& dout,
                                        const GroupedMatmulGradients& gradients,
                                        const GroupedMatmulOptions& options = {});

}  // namespace gemmet
