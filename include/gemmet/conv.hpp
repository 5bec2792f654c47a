#pragma once

#include <concepts>
#include <cstdint>
#include <gemmet/activation.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/padding.hpp>
#include <gemmet/plan.hpp>
#include <gemmet/precision.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

/// Whether the filter is flipped, as in cudnnConvolutionMode_t.
enum class ConvMode : std::uint8_t {
  /// What neural-network frameworks call convolution.
  cross_correlation = 0,
  /// The filter is flipped in each spatial dimension.
  convolution = 1,
};

/// conv's epilogue, its geometry, and how it may be computed.
struct ConvOptions {
  /// One value per output channel, of shape (K) and out's dtype.
  std::optional<ConstView> bias = std::nullopt;
  /// Of out's dtype. It broadcasts against out, and may be out itself.
  std::optional<ConstView> residual = std::nullopt;
  Activation activation = Activation::identity();
  /// One number, or one per spatial dimension, as is the dilation.
  Dims stride = 1;
  /// Zero padding. `Padding::same()` works with any stride.
  Padding padding = 0;
  Dims dilation = 1;
  /// It divides C and K. Each group of filters sees its own share of the channels.
  std::int64_t groups = 1;
  ConvMode mode = ConvMode::cross_correlation;
  Scalar alpha = 1;
  /// With beta 0, out is not read.
  Scalar beta = 0;
  Precision precision = Precision::strict;
  /// False allows kernels that accumulate with atomics, whose last bits can differ between runs.
  bool deterministic = true;
  /// False exempts this call from autotuning, as when its shape keeps changing.
  bool tune = true;
  /// An output of out's shape and dtype for what the activation is applied to, which
  /// `conv_backward` reads.
  std::optional<View> preactivation = std::nullopt;
};

/// out = activation(alpha * (x conv w) + beta * out + bias + residual)
///
/// x is `[N, C, spatial...]`, w is `[K, C / groups, spatial...]` and out is `[N, K, spatial...]`,
/// with one to three spatial dimensions. NCHW and NHWC are only strides. x and w share a real
/// dtype, and out has the same, or f32 when theirs is f16 or bf16.
GEMMET_API void conv(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                     const ConvOptions& options = {});

/// The shape that conv's out must have. It depends on stride, padding, dilation and groups.
GEMMET_API Dims conv_shape(const Dims& x, const Dims& w, const ConvOptions& options = {});

/// ConvOptions without the data: layouts in place of views, and ScalarUses in place of scalars.
struct ConvPlanOptions {
  std::optional<Layout> bias = std::nullopt;
  std::optional<Layout> residual = std::nullopt;
  Activation activation = Activation::identity();
  Dims stride = 1;
  Padding padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  ConvMode mode = ConvMode::cross_correlation;
  ScalarUse alpha = ScalarUse::none;
  ScalarUse beta = ScalarUse::none;
  Precision precision = Precision::strict;
  bool deterministic = true;
  bool tune = true;
};

/// The same shape for a plan. As a template, it leaves options in braces to mean ConvOptions.
template <std::same_as<ConvPlanOptions> Options>
Dims conv_shape(const Dims& x, const Dims& w, const Options& options) {
  return conv_shape(x, w,
                    {.stride = options.stride,
                     .padding = options.padding,
                     .dilation = options.dilation,
                     .groups = options.groups});
}

/// A conv that is planned once, for fixed layouts.
class GEMMET_API ConvPlan : public Plan {
 public:
  /// Refuses what `conv` would, and gets `ctx` ready to run it, also during stream capture.
  ConvPlan(Context& ctx, const Layout& x, const Layout& w, const Layout& out,
           const ConvPlanOptions& options = {});
};

}  // namespace gemmet
