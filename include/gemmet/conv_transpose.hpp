#pragma once

#include <cstdint>
#include <gemmet/conv.hpp>
#include <optional>

namespace gemmet {

/// As in ConvOptions. Stride, padding and dilation are those of the conv that is transposed.
struct ConvTransposeOptions {
  std::optional<ConstView> bias = std::nullopt;
  std::optional<ConstView> residual = std::nullopt;
  Activation activation = Activation::identity();
  Dims stride = 1;
  /// What is cut from each end of the result. `Padding::same()` gives sizes of size * stride.
  Padding padding = 0;
  /// What is added to the far end of the result. It is less than the stride or the dilation.
  Dims output_padding = 0;
  Dims dilation = 1;
  std::int64_t groups = 1;
  ConvMode mode = ConvMode::cross_correlation;
  Scalar alpha = 1;
  Scalar beta = 0;
  Precision precision = Precision::strict;
  bool deterministic = true;
  bool tune = true;
  std::optional<View> preactivation = std::nullopt;
};

/// The transpose of `conv` as a map of x, with conv's epilogue and dtypes.
///
/// x is `[N, C, spatial...]`, w is `[C, K / groups, spatial...]` and out is `[N, K, spatial...]`.
GEMMET_API void conv_transpose(Context& ctx, const ConstView& x, const ConstView& w,
                               const View& out, const ConvTransposeOptions& options = {});

/// The shape that conv_transpose's out must have.
GEMMET_API Dims conv_transpose_shape(const Dims& x, const Dims& w,
                                     const ConvTransposeOptions& options = {});

}  // namespace gemmet
