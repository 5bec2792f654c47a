#pragma once

// x is f16, bf16, f32 or f64. out has its shape and dtype, and may be x itself. Every other operand
// has x's dtype, or f32 when that is f16 or bf16. A layer norm or an RMS norm may also mix f32 with
// one of f16 and bf16 in any way, in out too.

#include <gemmet/activation.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct LayerNormOptions {
  /// These two broadcast against x.
  std::optional<ConstView> scale = std::nullopt;
  std::optional<ConstView> bias = std::nullopt;
  /// This dimension and all after it are normalised together, as one row: PyTorch's
  /// normalized_shape. A negative axis counts from the end.
  int axis = -1;
  double epsilon = 1e-5;
  /// Outputs with one value per row, of statistics_shape, with or without its trailing ones.
  std::optional<View> mean = std::nullopt;
  /// 1 / sqrt(variance + epsilon): PyTorch's rstd.
  std::optional<View> inverse_deviation = std::nullopt;
  /// It broadcasts against x, and is added to it first.
  std::optional<ConstView> residual = std::nullopt;
  /// An output of x's shape for x + residual. It may be either of them.
  std::optional<View> sum = std::nullopt;
};

/// out = (x - mean) / sqrt(variance + epsilon) * scale + bias, by each row's own mean and variance.
GEMMET_API void layer_norm(Context& ctx, const ConstView& x, const View& out,
                           const LayerNormOptions& options = {});
/// x's shape with 1 for each dimension of a row.
GEMMET_API Dims statistics_shape(const Dims& x, int axis = -1);

/// As in LayerNormOptions.
struct RmsNormOptions {
  std::optional<ConstView> scale = std::nullopt;
  int axis = -1;
  double epsilon = 1e-5;
  std::optional<ConstView> residual = std::nullopt;
  std::optional<View> sum = std::nullopt;
  /// 1 / sqrt(mean(x^2) + epsilon)
  std::optional<View> inverse_deviation = std::nullopt;
};

/// out = x / sqrt(mean(x^2) + epsilon) * scale, over rows as in layer_norm.
GEMMET_API void rms_norm(Context& ctx, const ConstView& x, const View& out,
                         const RmsNormOptions& options = {});

struct BatchNormOptions {
  std::optional<ConstView> scale = std::nullopt;
  std::optional<ConstView> bias = std::nullopt;
  double epsilon = 1e-5;
  /// Of x's dtype. It broadcasts against x, and may be out itself.
  std::optional<ConstView> residual = std::nullopt;
  Activation activation = Activation::identity();
};

/// out = activation((x - mean) / sqrt(variance + epsilon) * scale + bias + residual), for
/// inference. x is `[N, C, ...]`, and the other inputs have one value per channel, of shape (C).
GEMMET_API void batch_norm(Context& ctx, const ConstView& x, const ConstView& mean,
                           const ConstView& variance, const View& out,
                           const BatchNormOptions& options = {});

}  // namespace gemmet
