#include "ops/matmul.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "ops/scaled_matmul.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr Names own_names{"a", "b", "bias", "residual", "out", "a_scale", "b_scale"};

void broadcast_batch(Operand& input, const Dims& out) {
  const Dims shape = joined(part_of(out, 0, out.size() - 2), {input.size(-2), input.size(-1)});
  if (shape == input.shape) return;
  // matmul_shape has seen that it broadcasts.
  input.strides = broadcast_strides(input.shape, input.strides, shape).value_or(Dims{});
  input.shape = shape;
}

void reduce(Request& request, const Layout& out, const Names& names) {
  Problem& problem = request.problem;
  if (is_scaled(problem)) {
    problem.kind = Kind::scaled_matmul;
    check_scaled_dtypes(problem, names);
  } else {
    check_dtypes(problem, names);
  }
  const Dims shape = matmul_shape(problem.a.shape, problem.b.shape);
  if (shape != out.shape()) {
    refuse(names.out, "has shape {}, but a {} by b {} gives {}", to_string(out.shape()),
           to_string(problem.a.shape), to_string(problem.b.shape), to_string(shape));
  }
  check_writable(out, names.out);
  broadcast_to_out(problem, Slot::bias, names);
  broadcast_to_out(problem, Slot::residual, names);
  spread_scales(problem, names);
  if (shape.size() > 2) {
    broadcast_batch(problem.a, shape);
    broadcast_batch(problem.b, shape);
  }
  finish(request);
}

std::shared_ptr<const PlannedCall> plan_matmul(ContextState& state, const Layouts& layouts,
                                               const MatmulPlanOptions& options) {
  Problem given = problem_of(Kind::matmul, layouts, state.backend().traits());
  given.a.conjugate = options.conjugate_a && is_complex(given.a.dtype);
  given.b.conjugate = options.conjugate_b && is_complex(given.b.dtype);
  given.formula = {options.alpha, options.beta, options.activation};
  given.precision = options.precision;
  given.deterministic = options.deterministic;
  Request request{.problem = given, .may_tune = options.tune};
  reduce(request, *layouts.out, own_names);
  return plan_call(state, layouts, own_names, given, request);
}

Views views_of(const ConstView& a, const ConstView& b, const View& out,
               const MatmulOptions& options) {
  return {&a,
          &b,
          address_or_null(options.bias),
          address_or_null(options.residual),
          &out,
          address_or_null(options.a_scale),
          address_or_null(options.b_scale)};
}

Formula formula_of(const MatmulOptions& options) {
  // Every way to multiply takes a host alpha, so 1 needs no plan of its own.
  return {std::max(alpha_use(options.alpha), ScalarUse::host), beta_use(options.beta),
          options.activation};
}

void sign(Signature& signature, const Views& views, const MatmulOptions& options) {
  for (const Slot slot : all_slots) signature.add_view(views[slot]);
  const Formula formula = formula_of(options);
  signature.add(std::bit_cast<std::uint64_t>(std::array<std::uint8_t, 8>{
      static_cast<std::uint8_t>(formula.alpha), static_cast<std::uint8_t>(formula.beta),
      static_cast<std::uint8_t>(formula.activation.kind()),
      static_cast<std::uint8_t>(options.precision),
      static_cast<std::uint8_t>(options.deterministic), static_cast<std::uint8_t>(options.tune)}));
  signature.add(std::bit_cast<std::uint64_t>(formula.activation.parameter()));
}

[[gnu::noinline]] void run_anew(ContextState& state, Call&& call, const Signature& signature) {
  if (call.is_empty) return;
  const Submission submission{state};
  PlanPtr plan = submission.plan_and_reserve(call.problem, call.may_tune);
  // A plan that was taken for want of memory is not kept: the better one may fit next time. Nor is
  // one that a capture kept from being tuned.
  const bool awaits_tuning =
      call.may_tune && state.chooser().is_tuning() && plan->explanation() == nullptr;
  if (call.problem.workspace_limit == state.workspace_limit() && !awaits_tuning) {
    state.recent_plans().insert(signature, state.backend().cache().revision(), plan);
  }
  submission.run(call.problem, plan, call.arguments);
}

}  // namespace

Call check_matmul(const ContextState& state, const ConstView& a, const ConstView& b,
                  const View& out, const MatmulOptions& options) {
  return check_matmul_as(own_names, state, a, b, out, options);
}

Call check_matmul_as(const Names& names, const ContextState& state, const ConstView& a,
                     const ConstView& b, const View& out, const MatmulOptions& options) {
  const Views views = views_of(a, b, out, options);
  Call call{{problem_of(Kind::matmul, views, state.backend().traits())}, {}};
  call.problem.formula = formula_of(options);
  call.problem.precision = options.precision;
  call.problem.deterministic = options.deterministic;
  call.may_tune = options.tune;
  reduce(call, out.layout(), names);
  call.arguments = bind(state.backend().device(), views, names, options.alpha, options.beta);
  return call;
}

}  // namespace detail

Dims matmul_shape(const Dims& a, const Dims& b) {
  using detail::refuse;
  for (const auto& [shape, name] : {std::pair{&a, "a"}, {&b, "b"}}) {
    if (shape->size() < 2) refuse(name, "needs two dimensions or more, not {}", to_string(*shape));
    if (std::ranges::min(*shape) < 0) refuse(name, "{} has a negative size", to_string(*shape));
  }
  if (a[a.size() - 1] != b[b.size() - 2]) {
    refuse("b", "shape {} has {} rows, but a {} has {} columns", to_string(b), b[b.size() - 2],
           to_string(a), a[a.size() - 1]);
  }
  Dims shape;
  for (int from_end = std::max(a.size(), b.size()); from_end > 2; --from_end) {
    const std::int64_t of_a = from_end <= a.size() ? a[a.size() - from_end] : 1;
    const std::int64_t of_b = from_end <= b.size() ? b[b.size() - from_end] : 1;
    if (of_a != of_b && of_a != 1 && of_b != 1) {
      refuse("b", "the batch of {} does not broadcast with that of a {}", to_string(b),
             to_string(a));
    }
    shape.push_back(of_a == 1 ? of_b : of_a);
  }
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b[b.size() - 1]);
  return shape;
}

void matmul(Context& ctx, const ConstView& a, const ConstView& b, const View& out,
            const MatmulOptions& options) {
  detail::ContextState& state = detail::ContextState::of(ctx);
  const detail::Views views = detail::views_of(a, b, out, options);
  detail::Signature signature;
  detail::sign(signature, views, options);
  signature.add(state.workspace_limit());
  const detail::PlanPtr* const plan =
      state.recent_plans().find(signature, state.backend().cache().revision());
  if (plan == nullptr || state.is_observed() ||
      (*plan)->workspace_bytes() > state.workspace().size_in_use()) {
    return detail::run_anew(state, check_matmul(state, a, b, out, options), signature);
  }
  detail::Arguments arguments =
      detail::bind(state.backend().device(), views, detail::own_names, options.alpha, options.beta);
  detail::Submission{state}.run_unobserved(detail::Kind::matmul, *plan, arguments);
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
