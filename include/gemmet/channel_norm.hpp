#pragma once

// Norms of images `[N, C, ...]` by their own statistics. x is f16, bf16, f32 or f64. out has its
// shape and dtype, and may be x itself. Parameters and statistics have x's dtype, or f32 when that
// is f16 or bf16, and unless stated one value per channel.

#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct GroupNormOptions {
  std::optional<ConstView> scale = std::nullopt;
  std::optional<ConstView> bias = std::nullopt;
  double epsilon = 1e-5;
  Activation activation = Activation::identity();
  /// Outputs `[N, groups]`: the means, and 1 / sqrt(variance + epsilon).
  std::optional<View> mean = std::nullopt;
  std::optional<View> inverse_deviation = std::nullopt;
};

/// out = activation((x - mean) / sqrt(variance + epsilon) * scale + bias), by the statistics of
/// each image's `groups` groups of neighbouring channels.
GEMMET_API void group_norm(Context& ctx, const ConstView& x, std::int64_t groups, const View& out,
                           const GroupNormOptions& options = {});

struct BatchNormTrainingOptions {
  std::optional<ConstView> scale = std::nullopt;
  std::optional<ConstView> bias = std::nullopt;
  double epsilon = 1e-5;
  /// Of x's dtype. It broadcasts against x, and may be out itself.
  std::optional<ConstView> residual = std::nullopt;
  Activation activation = Activation::identity();
  /// Each becomes (1 - momentum) * itself + momentum * the batch's. As in PyTorch, the variance
  /// that is blended in is the unbiased one.
  std::optional<View> running_mean = std::nullopt;
  std::optional<View> running_variance = std::nullopt;
  double momentum = 0.1;
  /// Outputs: the batch's means, and 1 / sqrt(variance + epsilon).
  std::optional<View> mean = std::nullopt;
  std::optional<View> inverse_deviation = std::nullopt;
};

/// `batch_norm` by the batch's own statistics.
GEMMET_API void batch_norm_training(Context& ctx, const ConstView& x, const View& out,
                                    const BatchNormTrainingOptions& options = {});

}  // namespace gemmet
