#pragma once

#include <gemmet/norm.hpp>
#include <optional>

namespace gemmet {

struct RowNormGradients {
  /// It may be dout or dsum itself.
  std::optional<View> dx = std::nullopt;
  std::optional<View> dscale = std::nullopt;
  std::optional<View> dbias = std::nullopt;
  /// It equals dx, summed where the residual was broadcast. It too may be dout or dsum itself.
  std::optional<View> dresidual = std::nullopt;
  /// An input of x's shape that is added to dx: the gradient that reaches `options.sum`, or x by
  /// another path.
  std::optional<ConstView> dsum = std::nullopt;
  /// For dscale and dbias.
  bool accumulate = false;
};

/// With `options.sum`, that is read in place of x and the residual. The options' statistics are not
/// read: they are found again in the same pass, which costs no time and keeps their precision.
GEMMET_API void layer_norm_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                                    const RowNormGradients& gradients,
                                    const LayerNormOptions& options = {});
GEMMET_API void rms_norm_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                                  const RowNormGradients& gradients,
                                  const RmsNormOptions& options = {});

}  // namespace gemmet
