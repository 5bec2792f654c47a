#pragma once

#include <gemmet/activation.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/packed_weights.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct GroupedMatmulOptions {
  /// `[groups, n]`, or what broadcasts to that, of out's dtype.
  std::optional<ConstView> bias = std::nullopt;
  Activation activation = Activation::identity();
  /// A second stack like w. Then a row is activation(x gate + gate_bias) * (x w + bias).
  std::optional<ConstView> gate = std::nullopt;
  std::optional<ConstView> gate_bias = std::nullopt;
  /// The gate of a product by PackedWeights, in place of `gate`.
  const PackedWeights* packed_gate = nullptr;
  /// Indices `[rows]`: row i of the product reads row take[i] of x.
  std::optional<ConstView> take = std::nullopt;
  /// Indices `[rows]`: row t of out is the sum of the product's rows i for which put[i] is t.
  std::optional<ConstView> put = std::nullopt;
  /// `[rows]`, of x's dtype or its accumulator's: a factor for each row of the product.
  std::optional<ConstView> row_weights = std::nullopt;
  /// Of out's dtype, and added last. It broadcasts against out, and may be out itself.
  std::optional<ConstView> residual = std::nullopt;
  /// False exempts this call from autotuning.
  bool tune = true;
};

/// Multiplies each group of rows by its own matrix, as a mixture of experts does.
///
/// x is `[rows, k]`, w is `[groups, k, n]` and out is `[rows, n]`, of x's dtype, or f32 when that
/// is f16 or bf16. `ends` has the running total of each group's rows, and is read when the work
/// runs. An empty group's weights are not read. Rows past the last end give 0.
GEMMET_API void grouped_matmul(Context& ctx, const ConstView& x, const ConstView& w,
                               const ConstView& ends, const View& out,
                               const GroupedMatmulOptions& options = {});

/// The same by the transposes of a stack `[groups, n, k]`.
GEMMET_API void grouped_matmul(Context& ctx, const ConstView& x, const PackedWeights& w,
                               const ConstView& ends, const View& out,
                               const GroupedMatmulOptions& options = {});

/// The shape of the product's rows, which is out's unless there is a `take` or a `put`.
GEMMET_API Dims grouped_matmul_shape(const Dims& x, const Dims& w);

struct RouteOptions {
  /// Of the shape of `choices`: each choice's weight. They go to `row_weights`, `[rows]`.
  std::optional<ConstView> weights = std::nullopt;
  std::optional<View> row_weights = std::nullopt;
};

/// Sorts tokens by group, for grouped_matmul. `choices` is `[tokens, top]`, as top_k's indices are,
/// and each makes one row. `ends` is `[groups]`. `tokens` is `[rows]`, and gets each row's token,
/// in ascending order within a group. A negative choice is dropped: the rows left over come last,
/// with a token of -1 and a weight of 0.
GEMMET_API void route(Context& ctx, const ConstView& choices, const View& ends, const View& tokens,
                      const RouteOptions& options = {});

}  // namespace gemmet
