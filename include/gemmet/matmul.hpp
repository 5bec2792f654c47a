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

class PackedWeights;

/// A norm of each row of matmul's a, as by `rms_norm` or `layer_norm` into a's dtype.
struct InputNorm {
  /// These two have shape `[k]`, and a's dtype, or f32 when that is f16 or bf16.
  std::optional<ConstView> scale = std::nullopt;
  std::optional<ConstView> bias = std::nullopt;
  double epsilon = 1e-5;
  /// Whether the row's mean is subtracted first, which makes it a layer norm.
  bool centred = false;
};

/// matmul's epilogue, and how the GEMM may be computed.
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
  /// False allows kernels that accumulate with atomics, whose last bits can differ between runs.
  bool deterministic = true;
  /// False exempts this call from autotuning, as when its shape keeps changing.
  bool tune = true;
  /// For FP8 and i8 inputs: the f32 scale factors of a and b, per tensor or per row and column.
  /// a's broadcasts against `[..., m, 1]` and b's against `[..., 1, n]`, where m is 1 for a 1-D a
  /// and n is 1 for a 1-D b.
  std::optional<ConstView> a_scale = std::nullopt;
  std::optional<ConstView> b_scale = std::nullopt;
  /// For real floating-point inputs: a is normalised first.
  std::optional<InputNorm> norm = std::nullopt;
  /// For real floating-point inputs: a second matrix of b's shape and dtype, as in SwiGLU. Then
  /// out = activation(alpha * a gate + gate_bias) * (alpha * a b + bias), with no beta or residual.
  std::optional<ConstView> gate = std::nullopt;
  std::optional<ConstView> gate_bias = std::nullopt;
  /// The gate of a product by PackedWeights, in place of `gate`.
  const PackedWeights* packed_gate = nullptr;
  /// An output of out's shape and dtype for what the activation is applied to, which
  /// `matmul_backward` reads. Beside a gate it has a first dimension of 2, for that and then the
  /// other factor. It is for real floating-point inputs.
  std::optional<View> preactivation = std::nullopt;
};

/// out = activation(alpha * a b + beta * out + bias + residual)
///
/// a is `[..., m, k]`, b is `[..., k, n]` and out is `[..., m, n]`. Batch dimensions broadcast as
/// in NumPy. a and b share a dtype, and out has the same, or f32 when theirs is f16 or bf16.
///
/// As in NumPy, a 1-D a is one row and a 1-D b is one column, and out lacks that dimension: two
/// vectors give an out of rank 0. bias and residual broadcast against that out.
///
/// Inputs that are both i8, or each either kind of FP8, give f16, bf16 or f32. i8 also gives i32:
/// the exact integer product, with no scales and no epilogue.
GEMMET_API void matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                       const MatmulOptions& options = {});

/// The shape that matmul's out must have.
GEMMET_API Dims matmul_shape(const Dims& a, const Dims& b);

/// MatmulOptions without the data: layouts in place of views, and ScalarUses in place of scalars.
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

/// A matmul that is planned once, for fixed layouts.
class GEMMET_API MatmulPlan : public Plan {
 public:
  /// Refuses what `matmul` would, and gets `ctx` ready to run it, also during stream capture.
  MatmulPlan(Context& ctx, const Layout& a, const Layout& b, const Layout& out,
             const MatmulPlanOptions& options = {});
};

}  // namespace gemmet
