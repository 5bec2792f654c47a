#pragma once

// Softmax's gradient and cross-entropy reduce each row once and then rewrite it, so they share
// their kernel templates. So does softmax itself, on split rows. In RowParams, x is the first input
// and out the gradient.

#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/norm/rows.hpp"
#include "core/inline.hpp"

namespace gemmet::detail::cuda::kernels {

/// A split row has more blocks than a cluster, so it takes a launch for each of these steps.
enum class SplitStep : std::uint8_t { whole, reduce, merge, write };
/// The most that one block's sums take.
inline constexpr int split_sums_bytes = 16;

template <class Offsets>
struct RowGradientParams : RowParams<Offsets> {
  /// Those of one launch. A tile is the rows of one block, or one row that blocks share.
  std::int64_t first_tile = 0;
  std::int64_t tiles = 0;

  // For cached_rows.
  /// A plan gives the first.
  SplitStep step = SplitStep::whole;
  /// [row][block]
  void* split_sums = nullptr;

  /// For staged_rows. It follows x's.
  TileLayout dout_tile;
};

struct SoftmaxGradientOffsets {
  std::int64_t x = 0;
  std::int64_t dout = 0;
  std::int64_t out = 0;
  std::int64_t lengths = 0;
  std::int64_t query = 0;
};

template <int Inputs>
struct SoftmaxRowParams : RowGradientParams<SoftmaxGradientOffsets> {
  static constexpr int inputs = Inputs;

  const void* dout = nullptr;
  bool is_log = false;
  Factor scale;
  Indices lengths;
  Causal causal = Causal::none;
  std::int64_t queries = 0;
};
using SplitSoftmaxParams = SoftmaxRowParams<1>;
using SoftmaxGradientParams = SoftmaxRowParams<2>;

struct LossOffsets {
  std::int64_t x = 0;
  std::int64_t out = 0;
  std::int64_t targets = 0;
  std::int64_t weight = 0;
  std::int64_t dout = 0;
  std::int64_t loss = 0;
  std::int64_t logsumexp = 0;
};

/// Both are times `loss_scale`.
struct alignas(16) LossTotals {
  GEMMET_INLINE void add(const LossTotals& other) {
    losses += other.losses;
    weights += other.weights;
  }
  double losses;
  double weights;
};

/// The start of the workspace.
struct alignas(16) LossScratch {
  /// One over the sum of all the targets' weights, for a mean's gradient.
  double share;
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
  int most_total_blocks = 1;
  /// From `first_tile` on. They are summed into `loss`.
  LossTotals* tile_totals = nullptr;
  std::int64_t all_tiles = 0;
};

// `Params` is one of the three above, and `dtype` is x's. The device must be current.

/// These two take no f64, and no weights of classes.
template <class Params>
Launcher<Params> cached_gradient_launcher(DType dtype);
template <class Params>
Launcher<Params> staged_gradient_launcher(DType dtype);
template <class Params>
Launcher<Params> any_gradient_launcher(DType dtype);

/// It takes no f64, and up to a warp a row.
Launcher<SoftmaxGradientParams> short_gradient_launcher(DType dtype);

/// Sums the launch's `tile_totals`, and after the last tile writes `loss`. Without `tile_totals` it
/// writes the share.
Launcher<LossParams> loss_totals_launcher(DType dtype);

}  // namespace gemmet::detail::cuda::kernels
