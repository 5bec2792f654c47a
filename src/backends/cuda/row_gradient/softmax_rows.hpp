#pragma once

// Softmax's gradient and cross-entropy reduce each row once and then rewrite it, so they share
// their kernel templates. In RowParams, x is the first input and out the gradient.

#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/norm/rows.hpp"

namespace gemmet::detail::cuda::kernels {

template <class Offsets>
struct RowGradientParams : RowParams<Offsets> {
  /// The rows of one launch.
  std::int64_t first_row = 0;
  std::int64_t end_row = 0;
};

struct SoftmaxGradientOffsets {
  std::int64_t x = 0;
  std::int64_t dout = 0;
  std::int64_t out = 0;
  std::int64_t lengths = 0;
  std::int64_t query = 0;
};

struct SoftmaxGradientParams : RowGradientParams<SoftmaxGradientOffsets> {
  static constexpr int inputs = 2;

  const void* dout = nullptr;
  bool is_log = false;
  Factor scale;
  Indices lengths;
  Causal causal = Causal::none;
  std::int64_t queries = 0;
};

struct LossOffsets {
  std::int64_t x = 0;
  std::int64_t out = 0;
  std::int64_t targets = 0;
  std::int64_t weight = 0;
  std::int64_t dout = 0;
  std::int64_t loss = 0;
  std::int64_t logsumexp = 0;
};

struct LossTotals {
  double losses;
  double weights;
};

/// The start of the workspace.
struct LossScratch {
  /// Of all the targets, for a mean's gradient.
  LossTotals divisor;
  /// Of the launches so far.
  LossTotals running;
};

/// Any pointer may be null, but x.
struct LossParams : RowGradientParams<LossOffsets> {
  static constexpr int inputs = 1;

  Indices targets;
  IndexFault fault;
  const void* weight = nullptr;
  const void* dout = nullptr;
  void* loss = nullptr;
  void* logsumexp = nullptr;
  /// Whether each has the accumulator's dtype rather than x's.
  bool weight_is_wide = false;
  bool dout_is_wide = false;
  bool loss_is_wide = false;
  bool reads_logsumexp = false;
  bool is_mean = false;
  bool smooths = false;
  std::int64_t ignore_index = 0;
  /// 1 - label_smoothing, and label_smoothing / classes.
  double on_target = 1;
  double spread = 0;

  // Where the losses are summed, or a mean's gradient is written.
  LossScratch* scratch = nullptr;
  /// One for each block of `loss_totals`.
  LossTotals* partials = nullptr;
  unsigned* counter = nullptr;
  int total_blocks = 1;
  /// In the accumulator's dtype, from `first_row` on. They are summed into `loss`.
  void* row_losses = nullptr;
};

// `Params` is SoftmaxGradientParams or LossParams, and `dtype` is x's. The device must be current.

/// It takes no f64, and no weights of classes.
template <class Params>
Launcher<Params> cached_gradient_launcher(DType dtype);
template <class Params>
Launcher<Params> any_gradient_launcher(DType dtype);

/// Sums the launch's `row_losses` and its targets' weights, and after the last row writes `loss`.
/// Without `row_losses` it writes the divisor.
Launcher<LossParams> loss_totals_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
