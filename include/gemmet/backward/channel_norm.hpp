#pragma once

#include <cstdint>
#include <gemmet/channel_norm.hpp>
#include <gemmet/norm.hpp>
#include <optional>

namespace gemmet {

struct ChannelNormGradients {
  /// It may be dout itself.
  std::optional<View> dx = std::nullopt;
  std::optional<View> dscale = std::nullopt;
  std::optional<View> dbias = std::nullopt;
  std::optional<View> dresidual = std::nullopt;
  /// For dscale and dbias.
  bool accumulate = false;
};

/// The activation's input is computed again, and so are statistics that the options lack.
GEMMET_API void group_norm_backward(Context& ctx, const ConstView& x, std::int64_t groups,
                                    const ConstView& dout, const ChannelNormGradients& gradients,
                                    const GroupNormOptions& options = {});
/// The running statistics are left alone.
GEMMET_API void batch_norm_training_backward(Context& ctx, const ConstView& x,
                                             const ConstView& dout,
                                             const ChannelNormGradients& gradients,
                                             const BatchNormTrainingOptions& options = {});
/// mean and variance count as constants.
GEMMET_API void batch_norm_backward(Context& ctx, const ConstView& x, const ConstView& mean,
                                    const ConstView& variance, const ConstView& dout,
                                    const ChannelNormGradients& gradients,
                                    const BatchNormOptions& options = {});

}  // namespace gemmet
