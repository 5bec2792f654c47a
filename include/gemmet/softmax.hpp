#pragma once

#include <gemmet/causal.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct SoftmaxOptions {
  /// A negative axis counts from the end.
  int axis = -1;
  /// Real. It multiplies x first.
  Scalar scale = 1;
  Causal causal = Causal::none;
  /// How many leading entries of each row are unmasked: i32 or i64, on the device, read when the
  /// work runs and clamped to the row. It broadcasts against x's shape without the axis, or with 1
  /// in its place.
  std::optional<ConstView> lengths = std::nullopt;
};

/// out = exp(scale * x) / sum(exp(scale * x)) along an axis, for f16, bf16, f32 or f64.
///
/// out has x's shape and dtype, and may be x itself. Masked entries are not read, and give 0.
GEMMET_API void softmax(Context& ctx, const ConstView& x, const View& out,
                        const SoftmaxOptions& options = {});
/// Its logarithm. Masked entries give minus infinity.
GEMMET_API void log_softmax(Context& ctx, const ConstView& x, const View& out,
                            const SoftmaxOptions& options = {});

}  // namespace gemmet
