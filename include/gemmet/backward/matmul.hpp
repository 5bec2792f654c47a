#pragma once

#include <gemmet/matmul.hpp>
#include <optional>

namespace gemmet {

struct MatmulGradients {
  std::optional<View> da = std::nullopt;
  std::optional<View> db = std::nullopt;
  std::optional<View> dbias = std::nullopt;
  /// The gradient of what out held before is beta times that of a residual of out's shape.
  std::optional<View> dresidual = std::nullopt;
  std::optional<View> dgate = std::nullopt;
  std::optional<View> dgate_bias = std::nullopt;
  std::optional<View> dnorm_scale = std::nullopt;
  std::optional<View> dnorm_bias = std::nullopt;
  /// For all but da and dresidual.
  bool accumulate = false;
};

/// For f16, bf16, f32 or f64. An activation's derivative is taken at `options.preactivation`, for
/// which a ReLU's out may stand in if there is no gate. Without it the forward call is repeated,
/// which beta forbids.
GEMMET_API void matmul_backward(Context& ctx, const ConstView& a, const ConstView& b,
                                const ConstView& dout, const MatmulGradients& gradients,
                                const MatmulOptions& options = {});

}  // namespace gemmet
