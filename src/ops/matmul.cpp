#include "ops/matmul.hpp"

#include "ops/fused.hpp"
#include "ops/fused_matmul.hpp"
#include "ops/keeping_matmul.hpp"
#include "ops/matmul_shapes.hpp"
#include "ops/plan_form.hpp"
#include "ops/scalars.hpp"
#include "ops/scaled_matmul.hpp"

namespace gemmet {
namespace detail {
namespace {

void reduce_matmul(Request<MatmulProblem>& request, const FusedOptions& options) {
  MatmulProblem& problem = request.problem;
  const Names<MatmulProblem>& names = request.names;
  apply(options, request);
  if (is_scaled(problem)) {
    check_scaled_dtypes(problem);
  } else {
    check_input_dtypes(problem, names, true);
  }
  check_epilogue(problem);
  check_product_shapes(problem, names);
  promote_vectors(problem.a, {&problem.b}, {&problem.out, &problem.bias, &problem.residual});
  broadcast_scales(problem);
  broadcast_batch(problem.a, problem.out.shape);
  broadcast_batch(problem.b, problem.out.shape);
  drop_empty_sums(request);
}

std::shared_ptr<const PlannedCall> plan_matmul(ContextState& state,
                                               const Layouts<MatmulProblem>& layouts,
                                               const MatmulPlanOptions& options) {
  const DeviceTraits& device = state.backend().traits();
  auto given = problem_of<MatmulProblem>(layouts, device);
  given.a.conjugate = options.conjugate_a && is_complex(given.a.dtype);
  given.b.conjugate = options.conjugate_b && is_complex(given.b.dtype);
  const FusedOptions fused{{options.alpha, options.beta, options.activation},
                           options.precision,
                           options.deterministic,
                           options.tune};
  return plan_reduced(
      state, given, to_array(layouts), fused.epilogue,
      reduce_given(reduce_matmul, given, fused, declared_names<MatmulProblem>, device));
}

auto matmul_invocation(const ConstView& a, const ConstView& b, const View& out,
                       const MatmulOptions& options, const Names<MatmulProblem>& names) {
  // Every GEMM takes a host alpha, so 1 needs no plan of its own.
  const Epilogue epilogue{std::max(alpha_use(options.alpha), ScalarUse::host),
                          beta_use(options.beta), options.activation};
  return invocation(
      reduce_matmul,
      {&a, &b, address_or_null(options.bias), address_or_null(options.residual), &out,
       address_or_null(options.a_scale), address_or_null(options.b_scale)},
      {epilogue, options.precision, options.deterministic, options.tune},
      [&] { return scalars_of(options.alpha, options.beta, out, names.out); }, names);
}

}  // namespace

Call check_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                  const View& out, const MatmulOptions& options) {
  if (has_norm_or_gate(options)) return check_fused_matmul(state, a, b, out, options);
  return matmul_invocation(a, b, out, options, declared_names<MatmulProblem>).check(state);
}

void matmul_as(const Names<MatmulProblem>& names, Context& ctx, const ConstView& a,
               const ConstView& b, const View& out, const MatmulOptions& options) {
  matmul_invocation(a, b, out, options, names).run(ctx);
}

}  // namespace detail

Dims matmul_shape(const Dims& a, const Dims& b) {
  using detail::refuse;
  for (const auto& [shape, name] : {std::pair{&a, "a"}, {&b, "b"}}) {
    if (shape->empty()) refuse(name, "needs one dimension or more, not {}", to_string(*shape));
    if (std::ranges::min(*shape) < 0) refuse(name, "{} has a negative size", to_string(*shape));
  }
  const std::int64_t rows_of_b = b[b.size() == 1 ? 0 : -2];
  if (a[-1] != rows_of_b) {
    refuse("b", "shape {} has {} rows, but a {} has {} columns", to_string(b), rows_of_b,
           to_string(a), a[-1]);
  }
  Dims shape;
  for (int from_end = std::max(a.size(), b.size()); from_end > 2; --from_end) {
    const std::int64_t of_a = from_end <= a.size() ? a[-from_end] : 1;
    const std::int64_t of_b = from_end <= b.size() ? b[-from_end] : 1;
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      refuse("b", "the batch of {} does not broadcast with that of a {}", to_string(b),
             to_string(a));
    }
    shape.push_back(of_a == 1 ? of_b : of_a);
  }
  if (a.size() > 1) shape.push_back(a[-2]);
  if (b.size() > 1) shape.push_back(b[-1]);
  return shape;
}

void matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
            const MatmulOptions& options) {
  if (options.preactivation) return detail::keeping_matmul(ctx, a, b, out, options);
  if (detail::has_norm_or_gate(options)) return detail::fused_matmul(ctx, a, b, out, options);
  detail::matmul_as(detail::declared_names<detail::MatmulProblem>, ctx, a, b, out, options);
}

MatmulPlan::MatmulPlan(Context& ctx, const Layout& a, const Layout& b, const Layout& out,
                       const MatmulPlanOptions& options)
    : Plan(detail::plan_matmul(
          detail::ContextState::of(ctx),
          {&a, &b, detail::address_or_null(options.bias), detail::address_or_null(options.residual),
           &out, detail::address_or_null(options.a_scale),
           detail::address_or_null(options.b_scale)},
          options)) {}

}  // namespace gemmet
