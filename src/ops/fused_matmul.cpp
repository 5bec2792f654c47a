#include "ops/fused_matmul.hpp"

#include "ops/matmul_shapes.hpp"
#include "ops/scalars.hpp"

namespace gemmet::detail {
namespace {

void check_gate(const FusedMatmulProblem& problem) {
  const auto& [a, b, bias, residual, out, gate, gate_bias, norm_scale, norm_bias] = problem.named();
  if (!gate) {
    if (gate_bias) refuse("gate_bias", "needs a gate");
    return;
  }
  if (gate.dtype != b.dtype) {
    refuse("gate", "is {}, but b is {}", to_string(gate.dtype), to_string(b.dtype));
  }
  if (gate.shape != b.shape) {
    refuse("gate", "has shape {}, but b has {}", to_string(gate.shape), to_string(b.shape));
  }
  check_addend_dtype(gate_bias, "gate_bias", out);
  if (residual) refuse("residual", "cannot be added to a product with a gate");
  if (problem.epilogue.beta != ScalarUse::none) refuse("beta", "must be the number 0 with a gate");
}

void check_norm_operand(const Operand& operand, std::string_view name, const Operand& a) {
  if (!operand) return;
  check_same_or_accumulator(operand, name, a.dtype, "a");
  if (operand.shape != Dims{a.size(-1)}) {
    refuse(name, "needs shape ({}), one value a column of a, not {}", a.size(-1),
           to_string(operand.shape));
  }
}

/// Makes b the matrix of which it and the gate are halves.
void join_halves(Request<FusedMatmulProblem>& request) {
  FusedMatmulProblem& problem = request.problem;
  if (problem.gating == Gating::first_half) {
    problem.b = problem.gate;
    request.reduced.rebind = [](AnyArguments& arguments) {
      arguments.data[FusedMatmulProblem::position_of("b")] =
          arguments.data[FusedMatmulProblem::position_of("gate")];
    };
  }
  problem.b.shape[-1] *= 2;
  problem.gate = {};
}

void reduce_fused_matmul(Request<FusedMatmulProblem>& request, const NormAndGate& options) {
  FusedMatmulProblem& problem = request.problem;
  auto& [a, b, bias, residual, out, gate, gate_bias, norm_scale, norm_bias] = problem.named();
  check_fusions(problem, options);
  request.reduced.may_tune = options.product.tune;
  promote_vectors(a, {&b, &gate}, {&out, &bias, &residual, &gate_bias});
  for (Operand* input : {&a, &b, &gate}) broadcast_batch(*input, out.shape);
  if (problem.gating > Gating::apart) join_halves(request);
  if (a.size(-1) == 0) request.reduced.may_tune = false;
}

/// Whether the columns of `second` go on where those of `first` end.
bool continues(const ConstView& first, const ConstView& second) {
  const auto address = [](const ConstView& view) {
    return reinterpret_cast<std::uintptr_t>(view.data());
  };
  const auto bits = [](std::int64_t value) { return static_cast<std::uintptr_t>(value); };
  return address(second) - address(first) ==
         bits(first.shape()[-1]) * bits(first.strides()[-1]) * bits(bytes_of(first.dtype()));
}

Gating gating_of(const ConstView& b, const std::optional<ConstView>& gate) {
  if (!gate) return Gating::none;
  if (b.rank() < 2 || b.shape()[-1] < 2 || b.strides()[-1] == 0 || count_of(b.shape()) == 0 ||
      gate->shape() != b.shape() || gate->strides() != b.strides()) {
    return Gating::apart;
  }
  if (continues(*gate, b)) return Gating::first_half;
  return continues(b, *gate) ? Gating::second_half : Gating::apart;
}

auto fused_invocation(const ConstView& a, const ConstView& b, const View& out,
                      const MatmulOptions& options) {
  if (options.a_scale || options.b_scale) {
    refuse(options.a_scale ? "a_scale" : "b_scale", "cannot be given with a norm or a gate");
  }
  if (options.packed_gate != nullptr) refuse("packed_gate", "needs a packed b, and b is dense");
  NormAndGate key = fusions_of(options);
  key.gating = gating_of(b, options.gate);
  return invocation(reduce_fused_matmul, fused_views<FusedMatmulProblem>(a, b, out, options), key,
                    [&] { return fused_values(a, out, options); });
}

}  // namespace

NormAndGate fusions_of(const MatmulOptions& options) {
  const Epilogue epilogue{std::max(alpha_use(options.alpha), ScalarUse::host),
                          beta_use(options.beta), options.activation};
  NormAndGate key{.product = {epilogue, options.precision, options.deterministic, options.tune}};
  if (options.norm) key.norm = options.norm->centred ? NormKind::layer : NormKind::rms;
  return key;
}

FusedMatmulValues fused_values(const ConstView& a, const ConstView& out,
                               const MatmulOptions& options) {
  const double epsilon = options.norm ? options.norm->epsilon : 0;
  if (!(epsilon >= 0 && epsilon <= std::numeric_limits<float>::max())) {
    refuse("norm.epsilon", "must be from 0 to the largest f32, not {}", epsilon);
  }
  check_range(epsilon, a.dtype(), "norm.epsilon");
  const Scalars scalars = scalars_of(options.alpha, options.beta, out, "out");
  return {RealFactor::of(scalars.alpha), RealFactor::of(scalars.beta), epsilon};
}

void check_fusions(FusedMatmulProblem& problem, const NormAndGate& options) {
  const Names<FusedMatmulProblem>& names = declared_names<FusedMatmulProblem>;
  auto& [a, b, bias, residual, out, gate, gate_bias, norm_scale, norm_bias] = problem.named();
  problem.epilogue = options.product.epilogue;
  problem.precision = options.product.precision;
  problem.deterministic = options.product.deterministic;
  problem.norm = options.norm;
  problem.gating = options.gating;
  check_real(a, "matmul with a norm, a gate or packed weights", "a");
  check_input_dtypes(problem, names, false);
  check_epilogue(problem);
  check_product_shapes(problem, names);
  check_gate(problem);
  broadcast_to_out(gate_bias, names.gate_bias, out.shape);
  check_norm_operand(norm_scale, names.norm_scale, a);
  check_norm_operand(norm_bias, names.norm_bias, a);
  if (norm_bias && problem.norm == NormKind::rms) {
    refuse(names.norm_bias, "needs a centred norm, as an RMS norm has no bias");
  }
}

Call check_fused_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                        const View& out, const MatmulOptions& options) {
  return fused_invocation(a, b, out, options).check(state);
}

void fused_matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
                  const MatmulOptions& options) {
  fused_invocation(a, b, out, options).run(ctx);
}

}  // namespace gemmet::detail
