// conv_transpose, and either direction with a preactivation.

#include "families/conv_transpose.hpp"

#include "ops/conv_checks.hpp"
#include "ops/conv_gradients.hpp"

namespace gemmet {
namespace detail {
namespace {

template <class P>
void reduce_directed(Request<P>& request, const DirectedSettings& settings) {
  P& problem = request.problem;
  check_as_forward(request, problem.out, declared_names<ConvProblem>, settings);
  if constexpr (std::derived_from<P, ForwardConv>) {
    check_preactivation(problem.preactivation, problem.out);
  }
  request.reduced.rebind = orient_filter(problem, settings.conv.mode, request.device);
  widen_signals(problem, problem.window);
  if constexpr (!std::derived_from<P, ForwardConv>) drop_empty_sums(request);
}

template <class Options>
void run_with_preactivation(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                            const Options& options, const View& preactivation) {
  const auto scalars = [&] {
    scalars_of(options.alpha, options.beta, preactivation, "preactivation");
    return scalars_of(options.alpha, options.beta, out, "out");
  };
  invocation(reduce_directed<PreactivationConvProblem>,
             {&x, &w, address_or_null(options.bias), address_or_null(options.residual), &out,
              &preactivation},
             directed_settings(options), scalars)
      .run(ctx);
}

auto transposing(const ConstView& x, const ConstView& w, const View& out,
                 const ConvTransposeOptions& options) {
  return invocation(
      reduce_directed<ConvTransposeProblem>,
      {&x, &w, address_or_null(options.bias), address_or_null(options.residual), &out},
      directed_settings(options),
      [&] { return scalars_of(options.alpha, options.beta, out, "out"); });
}

}  // namespace

Call check_conv_transpose(const ContextState& state, const ConstView& x, const ConstView& w,
                          const View& out, const ConvTransposeOptions& options) {
  return transposing(x, w, out, options).check(state);
}

void conv_with_preactivation(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                             const ConvOptions& options, const View& preactivation) {
  run_with_preactivation(ctx, x, w, out, options, preactivation);
}

}  // namespace detail

Dims conv_transpose_shape(const Dims& x, const Dims& w, const ConvTransposeOptions& options) {
  return detail::transposed_geometry(x, w, {options.stride, options.dilation, options.padding},
                                     options.groups, options.output_padding)
      .out;
}

void conv_transpose(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
                    const ConvTransposeOptions& options) {
  if (options.preactivation) {
    return detail::run_with_preactivation(ctx, x, w, out, options, *options.preactivation);
  }
  detail::transposing(x, w, out, options).run(ctx);
}

}  // namespace gemmet
