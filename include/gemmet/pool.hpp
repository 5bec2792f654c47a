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
  /// One number, or one per spatial dimension, like the window (PyTorch's kernel_size) and the
  /// dilation. By default it is the window.
  Dims stride{};
  /// It counts as minus infinity. `Padding::same()` works with any stride.
  Padding padding = 0;
  Dims dilation = 1;
  /// Whether a last window may extend past the end of the padded image.
  bool ceil_mode = false;
  /// Of i64 or i32 and out's shape: each maximum's flat, row-major index within its channel's
  /// plane, as in PyTorch. It is that of the first NaN, or else of the first of equal maxima.
  std::optional<View> indices = std::nullopt;
  /// Of u8 and out's shape: the same maximum's row-major place within a window of up to 256 taps.
  /// It is the least that `max_pool_backward` can read.
  std::optional<View> taps = std::nullopt;
};

/// Stride, padding and ceil mode are as in MaxPoolOptions.
struct AvgPoolOptions {
  Dims stride{};
  Padding padding = 0;
  bool ceil_mode = false;
  /// Whether padding counts in the divisor: PyTorch's count_include_pad. The part of a window that
  /// extends past the padding in ceil mode never does.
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
