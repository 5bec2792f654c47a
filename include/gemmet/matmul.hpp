#pragma once

#include <gemmet/activation.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/plan.hpp>
#include <gemmet/precision.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

/// The terms of matmul's formula, and how it may be computed.
struct MatmulOptions {
  Scalar alpha = 1;
  /// With beta 0, out is not read.
  Scalar beta = 0;
  /// Of out's dtype. It broadcasts against out.
  std::optional<ConstView> bias = std::nullopt;
  /// Of out's dtype. It broadcasts against out, and may be out itself.
  std::optional<ConstView> residual = std::nullopt;
  Activation activation = Activation::identity();
  Precision precision = Precision::strict;
  /// False admits plans that sum with atomics, whose last bits can differ from run to run.
  bool deterministic = true;
  /// False keeps a Context that tunes from measuring this call, as when its shape keeps changing.
  bool tune = true;
  /// For FP8 and i8 inputs: what a's and b's values are to be multiplied by, in f32. a's scale
  /// broadcasts against `[..., m, 1]` and b's against `[..., 1, n]`.
  std::optional<ConstView> a_scale = std::nullopt;
  std::optional<ConstView> b_scale = std::nullopt;
};

/// out = activation(alpha * a b + beta * out + bias + residual)
///
/// a is `[..., m, k]`, b is `[..., k, n]` and out is `[..., m, n]`. Batch dimensions broadcast as
/// in NumPy. a and b share a dtype, and out has the same, or f32 when theirs is f16 or bf16.
///
/// Inputs that are both i8, or each either kind of FP8, give f16, bf16 or f32. i8 also gives i32:
/// the exact sums, with no scale or other term.
GEMMET_API void matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                       const MatmulOptions& options = {});

/// The shape that matmul's out must have.
GEMMET_API Dims matmul_shape(const Dims& a, const Dims& b);

/// MatmulOptions, with what is known before there is any data.
struct MatmulPlanOptions {
  ScalarUse alpha = ScalarUse::host;
  ScalarUse beta = ScalarUse::none;
  std::optional<Layout> bias = std::nullopt;
  std::optional<Layout> residual = std::nullopt;
  Activation activation = Activation::identity();
  Precision precision = Precision::strict;
  bool deterministic = true;
  /// Whether the views passed to `run` are conjugated, as by `conj` or `h`.
  bool conjugate_a = false;
  bool conjugate_b = false;
  bool tune = true;
  std::optional<Layout> a_scale = std::nullopt;
  std::optional<Layout> b_scale = std::nullopt;
};

/// matmul in its plan form.
class GEMMET_API MatmulPlan : public Plan {
 public:
  /// Refuses what `matmul` would, and gets `ctx` ready to run it, also under capture.
  MatmulPlan(Context& ctx, const Layout& a, const Layout& b, const Layout& out,
             const MatmulPlanOptions& options = {});
};

}  // namespace gemmet
