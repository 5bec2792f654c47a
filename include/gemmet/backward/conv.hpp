#pragma once

#include <gemmet/conv.hpp>
#include <gemmet/conv_transpose.hpp>
#include <optional>

namespace gemmet {

struct ConvGradients {
  std::optional<View> dx = std::nullopt;
  std::optional<View> dw = std::nullopt;
  std::optional<View> dbias = std::nullopt;
  /// The gradient of what out held before is beta times that of a residual of out's shape.
  std::optional<View> dresidual = std::nullopt;
  /// For dw and dbias.
  bool accumulate = false;
};

/// An activation's derivative is taken at `options.preactivation`, for which a ReLU's out may stand
/// in. Without it the forward call is repeated, which beta forbids.
GEMMET_API void conv_backward(Context& ctx, const ConstView& x, const ConstView& w,
                              const ConstView& dout, const ConvGradients& gradients,
                              const ConvOptions& options = {});
GEMMET_API void conv_transpose_backward(Context& ctx, const ConstView& x, const ConstView& w,
                                        const ConstView& dout, const ConvGradients& gradients,
                                        const ConvTransposeOptions& options = {});

}  // namespace gemmet
