// matmul's gradient, and the forward call that keeps what it needs.

#include <gemmet/backward/matmul.hpp>

#include "core/strides.hpp"
#include "families/matmul_gradient.hpp"
#include "ops/fused_matmul.hpp"
#include "ops/keeping_matmul.hpp"
#include "ops/matmul_shapes.hpp"
#include "ops/scalar_overlap.hpp"

namespace gemmet {
namespace detail {
namespace {

void refuse_scales_and_packing(const MatmulOptions& options, std::string_view beside) {
  if (options.a_scale || options.b_scale) {
    refuse(options.a_scale ? "a_scale" : "b_scale", "cannot be given {}", beside);
  }
  if (options.packed_gate != nullptr) refuse("packed_gate", "needs a packed b, and b is dense");
}

/// Checks the forward call, whose attributes and broadcast addends `problem` then takes.
template <class P>
void check_forward(P& problem, const Operand& out, const NormAndGate& options) {
  FusedMatmulProblem forward;
  forward.named() = {problem.a,    problem.b,         problem.bias,       problem.residual, out,
                     problem.gate, problem.gate_bias, problem.norm_scale, problem.norm_bias};
  check_fusions(forward, options);
  problem.epilogue = forward.epilogue;
  problem.precision = precision_for(problem.a.dtype, forward.precision);
  problem.deterministic = forward.deterministic;
  problem.norm = forward.norm;
  problem.bias = forward.bias;
  problem.residual = forward.residual;
  problem.gate_bias = forward.gate_bias;
  check_preactivation(problem.preactivation, out);
}

/// The caller's preactivation, which beside a gate is two arrays.
struct Kept {
  Kept(const MatmulOptions& options, const ConstView& out) : preactivation(options.preactivation) {
    if (!preactivation || !options.gate) return;
    const Dims& shape = preactivation->shape();
    if (shape.empty() || shape[0] != 2 || part_of(shape, 1, shape.size()) != out.shape()) {
      refuse("preactivation", "has shape {}, but beside a gate it stacks two of out's {}",
             to_string(shape), to_string(out.shape()));
    }
    factor = preactivation->select(0, 1);
    preactivation = preactivation->select(0, 0);
  }

  std::optional<View> preactivation;
  std::optional<View> factor;
};

void reduce_keeping_matmul(Request<KeepingMatmulProblem>& request, const NormAndGate& options) {
  KeepingMatmulProblem& p = request.problem;
  check_real(p.a, "matmul with a preactivation", "a");
  check_forward(p, p.out, options);
  promote_vectors(p.a, {&p.b, &p.gate},
                  {&p.out, &p.bias, &p.residual, &p.gate_bias, &p.preactivation, &p.factor});
  for (Operand* input : {&p.a, &p.b, &p.gate}) broadcast_batch(*input, p.out.shape);
}

struct MatmulGradientSettings {
  NormAndGate forward;
  bool accumulate;

  auto fields() const { return std::tie(forward, accumulate); }
};

void check_gradients(const MatmulGradientProblem& problem) {
  check_gradient(problem.da, "da", problem.a, "a");
  check_gradient(problem.dresidual, "dresidual", problem.residual, "residual");
  check_parameter_gradient(problem.db, "db", problem.b, "b");
  check_parameter_gradient(problem.dbias, "dbias", problem.bias, "bias");
  check_parameter_gradient(problem.dgate, "dgate", problem.gate, "gate");
  check_parameter_gradient(problem.dgate_bias, "dgate_bias", problem.gate_bias, "gate_bias");
  check_parameter_gradient(problem.dnorm_scale, "dnorm_scale", problem.norm_scale, "norm.scale");
  check_parameter_gradient(problem.dnorm_bias, "dnorm_bias", problem.norm_bias, "norm.bias");
}

void reduce_matmul_gradient(Request<MatmulGradientProblem>& request,
                            const MatmulGradientSettings& settings) {
  MatmulGradientProblem& p = request.problem;
  p.accumulate = settings.accumulate;
  check_real(p.a, p.name(), "a");
  check_same_or_accumulator(p.dout, "dout", p.a.dtype, "a");
  check_dout(p.dout, matmul_shape(p.a.shape, p.b.shape), p.dout.dtype);
  const MatmulGradientProblem given = p;
  check_forward(p, p.dout, settings.forward);
  if (std::exchange(p.epilogue.beta, ScalarUse::none) != ScalarUse::none &&
      p.epilogue.has_activation() && !p.preactivation) {
    refuse("preactivation", "is needed, as beta and an activation leave no way to make it again");
  }
  check_gradients(given);

  for (Operand* addend : {&p.dbias, &p.dresidual, &p.dgate_bias}) {
    raise_rank(*addend, p.dout.rank());
  }
  promote_vectors(p.a, {&p.b, &p.gate, &p.db, &p.dgate},
                  {&p.dout, &p.bias, &p.residual, &p.gate_bias, &p.preactivation, &p.factor,
                   &p.dbias, &p.dresidual, &p.dgate_bias});
  for (Operand* input : {&p.a, &p.b, &p.gate}) broadcast_batch(*input, p.dout.shape);
  for_each_operand(p, [rank = p.dout.rank()](Operand& operand) { raise_rank(operand, rank); });
}

}  // namespace

void keeping_matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                    const MatmulOptions& options) {
  refuse_scales_and_packing(options, "with a preactivation");
  const auto given = fused_views<FusedMatmulProblem>(a, b, out, options);
  const Kept kept{options, out};
  const Views<KeepingMatmulProblem> views{.a = &a,
                                          .b = &b,
                                          .bias = given.bias,
                                          .residual = given.residual,
                                          .out = &out,
                                          .gate = given.gate,
                                          .gate_bias = given.gate_bias,
                                          .norm_scale = given.norm_scale,
                                          .norm_bias = given.norm_bias,
                                          .preactivation = address_or_null(kept.preactivation),
                                          .factor = address_or_null(kept.factor)};
  invocation(reduce_keeping_matmul, views, fusions_of(options), [&] {
    check_apart_from_outputs<KeepingMatmulProblem>(options.alpha, "alpha", views);
    check_apart_from_outputs<KeepingMatmulProblem>(options.beta, "beta", views);
    return fused_values(a, out, options);
  }).run(ctx);
}

}  // namespace detail

void matmul_backward(Context& ctx, const ConstView& a, const ConstView& b, const ConstView& dout,
                     const MatmulGradients& gradients, const MatmulOptions& options) {
  using namespace detail;
  refuse_scales_and_packing(options, "to matmul_backward");
  const auto forward = fused_views<FusedMatmulProblem>(a, b, dout, options);
  const Kept kept{options, dout};
  const Views<MatmulGradientProblem> views{&a,
                                           &b,
                                           forward.bias,
                                           forward.residual,
                                           forward.gate,
                                           forward.gate_bias,
                                           forward.norm_scale,
                                           forward.norm_bias,
                                           address_or_null(kept.preactivation),
                                           address_or_null(kept.factor),
                                           &dout,
                                           address_or_null(gradients.da),
                                           address_or_null(gradients.db),
                                           address_or_null(gradients.dbias),
                                           address_or_null(gradients.dresidual),
                                           address_or_null(gradients.dgate),
                                           address_or_null(gradients.dgate_bias),
                                           address_or_null(gradients.dnorm_scale),
                                           address_or_null(gradients.dnorm_bias)};
  invocation(reduce_matmul_gradient, views, {fusions_of(options), gradients.accumulate}, [&] {
    check_apart_from_outputs<MatmulGradientProblem>(options.alpha, "alpha", views);
    FusedMatmulValues values = fused_values(a, dout, options);
    values.beta = {};
    return values;
  }).run(ctx);
}

}  // namespace gemmet
