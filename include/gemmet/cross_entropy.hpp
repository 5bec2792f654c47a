#pragma once

#include <cstdint>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

/// What becomes of the rows' losses.
enum class LossReduction : std::uint8_t {
  /// Their sum over the count of the targets that are not ignored, or over the sum of those
  /// targets' weights. With no such target it is NaN, and its gradient is 0.
  mean = 0,
  sum = 1,
  /// They are the result, of the targets' shape.
  none = 2,
};

/// As in PyTorch.
struct CrossEntropyOptions {
  /// A row with this target has a loss and a gradient of 0, and its logits may hold anything.
  std::int64_t ignore_index = -100;
  /// From 0 to 1: the share of each target that is spread evenly over the classes.
  double label_smoothing = 0;
  LossReduction reduction = LossReduction::mean;
  /// `[classes]`, of the logits' dtype, or f32 when that is f16 or bf16.
  std::optional<ConstView> weight = std::nullopt;
  /// An output of the targets' shape in f32, or f64 for f64, which `cross_entropy_backward` reads.
  std::optional<View> logsumexp = std::nullopt;
  /// An output like the logits, which may be the logits themselves: the gradient of the sum of out.
  std::optional<View> dlogits = std::nullopt;
};

/// The loss -log(softmax(logits)[target]), for f16, bf16, f32 or f64. It reads the logits twice at
/// most.
///
/// logits are `[N, classes, ...]` or `[classes]`. targets have that shape without the classes, and
/// are indices as in `gather`. out has the logits' dtype, or f32 when that is f16 or bf16.
GEMMET_API void cross_entropy(Context& ctx, const ConstView& logits, const ConstView& targets,
                              const View& out, const CrossEntropyOptions& options = {});

/// The shape that cross_entropy's out must have.
GEMMET_API Dims cross_entropy_shape(const Dims& logits, const CrossEntropyOptions& options = {});

}  // namespace gemmet
