#pragma once

// Pooling of images `[N, C, spatial...]` with one to three spatial dimensions. out has x's dtype:
// f16, bf16, f32 or f64, and for a maximum i8 or u8 too. Output sizes, ceil mode and the average's
// divisor follow PyTorch. A window with no input in it is refused.

#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/padding.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct MaxPoolOptions {
  /// One number, or one a spatial dimension, like the window and the dilation. Empty is the window.
  Dims stride{};
  /// It never wins.
  Padding padding = 0;
  Dims dilation = 1;
  /// Whether a last window may hang over the end of the padded image.
  bool ceil_mode = false;
  /// Of i64 or i32 and out's shape: where each maximum lies in its own channel of its own image,
  /// counting row by row. The first NaN, or else the first of equals, wins.
  std::optional<View> indices = std::nullopt;
};

/// Stride, padding and ceil mode are as in MaxPoolOptions.
struct AvgPoolOptions {
  Dims stride{};
  Padding padding = 0;
  bool ceil_mode = false;
  /// Whether padding counts in the divisor. What hangs over it in ceil mode never does.
  bool count_padding = true;
};

/// As in MaxPoolOptions.
struct GlobalMaxPoolOptions {
  std::optional<View> indices = std::nullopt;
};

/// The largest value of each window, or NaN if it holds one.
GEMMET_API void max_pool(Context& ctx, const ConstView& x, const Dims& window, const View& out,
                         const MaxPoolOptions& options = {});
/// The mean of each window.
GEMMET_API void avg_pool(Context& ctx, const ConstView& x, const Dims& window, const View& out,
                         const AvgPoolOptions& options = {});
/// One window over each whole image. out is `[N, C, 1...]` or `[N, C]`.
GEMMET_API void global_max_pool(Context& ctx, const ConstView& x, const View& out,
                                const GlobalMaxPoolOptions& options = {});
GEMMET_API void global_avg_pool(Context& ctx, const ConstView& x, const View& out);

/// The shapes that out must have.
GEMMET_API Dims max_pool_shape(const Dims& x, const Dims& window,
                               const MaxPoolOptions& options = {});
GEMMET_API Dims avg_pool_shape(const Dims& x, const Dims& window,
                               const AvgPoolOptions& options = {});
GEMMET_API Dims global_pool_shape(const Dims& x);

}  // namespace gemmet
