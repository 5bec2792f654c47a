#include "ops/packed_matmul.hpp"

#include "core/strides.hpp"
#include "families/packed_matmul.hpp"
#include "ops/fused_matmul.hpp"

namespace gemmet {
namespace detail {
namespace {

struct PackedMatmulKey {
  NormAndGate fusions;
  PackingKey weights;

  auto fields() const {
    const auto& [first, second] = *this;
    return std::tie(first, second);
  }
};

/// In terms of b as the caller knows it, which is the transpose of a dense one.
void check_packed_shapes(const Dims& a, const Dims& b, const Dims& out) {
  if (b.size() != 2) refuse("b", "is a stack {}, which is for grouped_matmul", to_string(b));
  if (a.empty()) refuse("a", "needs one dimension or more, not {}", to_string(a));
  if (a[-1] != b[-1]) {
    refuse("b", "packed weights {} have a k of {}, but a {} has {} columns", to_string(b), b[-1],
           to_string(a), a[-1]);
  }
  const Dims shape = joined(without(a, a.size() - 1), {b[0]});
  if (out != shape) {
    refuse("out", "has shape {}, but a {} by packed weights {} gives {}", to_string(out),
           to_string(a), to_string(b), to_string(shape));
  }
}

void reduce_packed_matmul(Request<PackedMatmulProblem>& request, const PackedMatmulKey& key) {
  PackedMatmulProblem& problem = request.problem;
  const Dims& shape = key.weights.shape;
  check_packed_shapes(problem.a.shape, shape, problem.out.shape);

  // All else is checked as it is beside dense weights.
  Operand b = problem.a;
  b.shape = {shape[1], shape[0]};
  b.strides = {0, 0};
  FusedMatmulProblem dense;
  dense.named() = {problem.a,         b,
                   problem.bias,      problem.residual,
                   problem.out,       problem.gate ? b : Operand{},
                   problem.gate_bias, problem.norm_scale,
                   problem.norm_bias};
  check_fusions(dense, key.fusions);
  check_packed_rows(problem.a.dtype, "a", key.weights.packing.format);
  problem.bias = dense.bias;
  problem.residual = dense.residual;
  problem.gate_bias = dense.gate_bias;
  problem.epilogue = dense.epilogue;
  problem.norm = dense.norm;
  problem.deterministic = dense.deterministic;
  problem.packing = key.weights.packing;
  request.reduced.may_tune = key.fusions.product.tune;
}

auto packed_invocation(const ConstView& a, const PackedOperands& packed, const View& out,
                       const MatmulOptions& options) {
  auto views = fused_views<PackedMatmulProblem>(a, packed.weights, out, options);
  views.gate = address_or_null(packed.gate);
  views.order = address_or_null(packed.order);
  views.gate_order = address_or_null(packed.gate_order);
  return invocation(reduce_packed_matmul, views, {fusions_of(options), packed.key},
                    [&] { return fused_values(a, out, options); });
}

}  // namespace

Call check_packed_matmul(const ContextState& state, const ConstView& a, const PackedOperands& b,
                         const View& out, const MatmulOptions& options) {
  return packed_invocation(a, b, out, options).check(state);
}

}  // namespace detail

void matmul(Context& ctx, const ConstView& a, const PackedWeights& b, const View& out,
            const MatmulOptions& options) {
  using namespace detail;
  if (options.gate) refuse("gate", "is dense, but b is packed: give a packed_gate");
  if (options.preactivation) refuse("preactivation", "cannot be given with packed weights");
  if (options.a_scale || options.b_scale) {
    refuse(options.a_scale ? "a_scale" : "b_scale", "cannot be given with packed weights");
  }
  const PackedOperands packed{b, "b", options.packed_gate};
  const auto call = packed_invocation(a, packed, out, options);
  if (packed.key.shape[-1] > 0) return call.run(ctx);

  // With a k of 0 only the epilogue runs, as it does for dense weights.
  call.check(ContextState::of(ctx));
  const ConstView none{ctx.device(), nullptr, 0, Layout{a.dtype(), {0, packed.key.shape[0]}}};
  MatmulOptions dense = options;
  dense.packed_gate = nullptr;
  if (packed.gate) dense.gate = none;
  matmul(ctx, a, none, out, dense);
}

}  // namespace gemmet
