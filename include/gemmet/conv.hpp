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

/// Which way round the filter lies on a window.
enum class ConvMode : std::uint8_t {
  /// What neural-network frameworks call convolution.
  cross_correlation = 0,
  /// The filter is reversed in each spatial dimension.
  convolution = 1,
};

/// The terms of conv's formula, its geometry, and how it may be computed.
struct ConvOptions {
  /// One value an output channel, of shape (K) and out's dtype.
  std::optional<ConstView> bias = std::nullopt;
  /// Of out's dtype. It broadcasts against out, and may be out itself.
  std::optional<ConstView> residual = std::nullopt;
  Activation activation = Activation::identity();
  /// One number, or one a spatial dimension. So too the dilation.
  Dims stride = 1;
  Padding padding = 0;
  Dims dilation = 1;
  /// It divides C and K. Each group of filters sees its own share of the channels.
  std::int64_t groups = 1;
  ConvMode mode = ConvMode::cross_correlation;
  Scalar alpha = 1;
  /// With beta 0, out is not read.
  Scalar beta = 0;
  Precision precision = Precision::strict;
  /// False admits plans that sum with atomics, whose last bits can differ from run to run.
  bool deterministic = true;
  /// False keeps a Context that tunes from measuring this call, as when its shape keeps changing.
  bool tune = true;
};

/// out = activation(alpha * (x conv w) + beta * out + bias + residual)
///
/// x is `[N, C, spatial...]`, w is `[K, C / groups, spatial...]` and out is `[N, K, spatial...]`,
/// with one to three spatial dimensions. NCHW and NHWC are only strides. x and w share a real
/// dtype, and out has the same, or f32 when theirs is f16 or bf16.
GEMMET_API void conv(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                     const ConvOptions& options = {});

/// The shape that conv's out must have. Stride, padding, dilation and groups bear on it.
GEMMET_API Dims conv_shape(const Dims& x, const Dims& w, const ConvOptions& options = {});

/// ConvOptions, with what is known before there is any data.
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

/// conv in its plan form.
class GEMMET_API ConvPlan : public Plan {
 public:
  /// Refuses what `conv` would, and gets `ctx` ready to run it, also under capture.
  ConvPlan(Context& ctx, const Layout& x, const Layout& w, const Layout& out,
           const ConvPlanOptions& options = {});
};

}  // namespace gemmet
