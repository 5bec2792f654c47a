#include "ops/conv.hpp"

#include "ops/conv_checks.hpp"
#include "ops/plan_form.hpp"

namespace gemmet {
namespace detail {
namespace {

void reduce_conv(Request<ConvProblem>& request, const ConvSettings& settings) {
  check_forward(request, {settings});
  request.reduced.rebind = orient_filter(request.problem, settings.mode, request.device);
  widen_signals(request.problem, request.problem.window);
  drop_empty_sums(request);
}

std::shared_ptr<const PlannedCall> plan_conv(ContextState& state,
                                             const Layouts<ConvProblem>& layouts,
                                             const ConvPlanOptions& options) {
  const DeviceTraits& device = state.backend().traits();
  const auto given = problem_of<ConvProblem>(layouts, device);
  const ConvSettings settings = conv_settings(options, options.alpha, options.beta);
  return plan_reduced(
      state, given, to_array(layouts), settings.fused.epilogue,
      reduce_given(reduce_conv, given, settings, declared_names<ConvProblem>, device));
}

auto conv_invocation(const ConstView& x, const ConstView& w, const View& out,
                     const ConvOptions& options) {
  return invocation(
      reduce_conv, {&x, &w, address_or_null(options.bias), address_or_null(options.residual), &out},
      conv_settings(options, alpha_use(options.alpha), beta_use(options.beta)),
      [&] { return scalars_of(options.alpha, options.beta, out, "out"); });
}

}  // namespace

Call check_conv(const ContextState& state, const ConstView& x, const ConstView& w, const View& out,
                const ConvOptions& options) {
  return conv_invocation(x, w, out, options).check(state);
}

}  // namespace detail

Dims conv_shape(const Dims& x, const Dims& w, const ConvOptions& options) {
  return detail::conv_geometry(x, w, {options.stride, options.dilation, options.padding},
                               options.groups)
      .out;
}

void conv(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
          const ConvOptions& options) {
  if (options.preactivation) {
    return detail::conv_with_preactivation(ctx, x, w, out, options, *options.preactivation);
  }
  detail::conv_invocation(x, w, out, options).run(ctx);
}

ConvPlan::ConvPlan(Context& ctx, const Layout& x, const Layout& w, const Layout& out,
                   const ConvPlanOptions& options)
    : Plan(detail::plan_conv(detail::ContextState::of(ctx),
                             {&x, &w, detail::address_or_null(options.bias),
                              detail::address_or_null(options.residual), &out},
                             options)) {}

}  // namespace gemmet
