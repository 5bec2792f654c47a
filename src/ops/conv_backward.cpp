#include <gemmet/backward/conv.hpp>

#include "core/dtypes.hpp"
#include "families/conv_transpose.hpp"
#include "families/filter_gradient.hpp"
#include "ops/conv_checks.hpp"
#include "ops/conv_gradients.hpp"
#include "ops/scalar_overlap.hpp"

namespace gemmet {
namespace detail {
namespace {

using Backward = ConvBackwardProblem;

struct BackwardSettings {
  DirectedSettings forward;
  bool accumulate;
  bool is_batch_invariant;

  auto fields() const {
    const auto& [first, second, third] = *this;
    return std::tie(first, second, third);
  }
};

/// Whether dx and dw are products of the caller's own operands, with no pass before them.
bool takes_dout_as_it_is(Activation activation, DType x, DType dout) {
  return activation.kind() == ActivationKind::identity && x == dout;
}

/// Has a problem of family Q run instead, on the operands that `pick` takes of the caller's.
template <class Q, class Pick>
void reduce_to(Request<Backward>& request, Q part, Pick pick) {
  const auto operands = pick(request.problem.named());
  for (std::size_t i = 0; i < operands.size(); ++i) part.operand(i) = operands[i];
  request.reduced.problem = part.clone();
  request.reduced.rebind = [pick, orient = request.reduced.rebind](AnyArguments& arguments) {
    if (orient) orient(arguments);
    const auto data = pick(ArgumentsFor<Backward>{arguments}.data);
    arguments.data = {};
    std::ranges::copy(data, arguments.data.begin());
  };
}

/// dx or dw alone is one problem of a family that can be tuned.
void reduce_lone_product(Request<Backward>& request) {
  const Backward& problem = request.problem;
  const bool is_trimmed = std::ranges::any_of(
      problem.window.axes, [](const WindowAxis& axis) { return axis.after < 0; });
  if (problem.dbias || problem.dresidual || problem.dx.present == problem.dw.present ||
      count_of(problem.x.shape) == 0 || is_trimmed ||
      !takes_dout_as_it_is(problem.epilogue.activation, problem.x.dtype, problem.dout.dtype)) {
    return;
  }
  if (problem.dw) {
    auto part = with_geometry_of<FilterGradientProblem>(problem);
    part.alpha = problem.epilogue.alpha;
    part.accumulate = problem.accumulate;
    return reduce_to(request, part, [transposed = problem.transposed](const auto& all) {
      return transposed ? std::array{all.dout, all.x, all.dw} : std::array{all.x, all.dout, all.dw};
    });
  }
  const auto reduce_dx = [&](auto part) {
    part.epilogue = problem.epilogue;
    reduce_to(request, part, []<class T>(const ConvBackwardOperands<T>& all) {
      return std::array{all.dout, all.w, T{}, T{}, all.dx};
    });
  };
  if (problem.transposed) return reduce_dx(with_geometry_of<ConvProblem>(problem));
  reduce_dx(with_geometry_of<ConvTransposeProblem>(problem));
}

void reduce_backward(Request<Backward>& request, const BackwardSettings& settings) {
  static constexpr Names<ConvProblem> forward_names{"x", "w", "bias", "residual", "dout"};
  Backward& problem = request.problem;
  const ConvBackwardOperands<Operand> given = problem.named();
  check_as_forward(request, problem.dout, forward_names, settings.forward);
  check_preactivation(problem.preactivation, problem.dout);
  check_gradient(given.dx, "dx", given.x, "x");
  check_parameter_gradient(given.dw, "dw", given.w, "w");
  check_parameter_gradient(given.dbias, "dbias", given.bias, "bias");
  check_gradient(given.dresidual, "dresidual", given.residual, "residual");
  if (problem.epilogue.has_activation() && !problem.preactivation &&
      problem.epilogue.beta != ScalarUse::none) {
    refuse("preactivation", "is needed, as a forward call with a beta cannot be repeated");
  }
  problem.epilogue.beta = ScalarUse::none;
  problem.accumulate = settings.accumulate;

  const int rank = problem.dout.rank();
  unsqueeze(problem.dbias, 0);
  while (problem.dbias && problem.dbias.rank() < rank) unsqueeze(problem.dbias, 2);
  raise_rank(problem.dresidual, rank);
  if (settings.forward.conv.mode == ConvMode::convolution) {
    request.reduced.rebind = [of_w = reverse_taps(problem.w, request.device),
                              of_dw = reverse_taps(problem.dw, request.device)](AnyArguments& all) {
      all.data[Backward::position_of("w")] += of_w;
      all.data[Backward::position_of("dw")] += of_dw;
    };
  }
  widen_signals(problem, problem.window);
  // Only a backward family is exempt from that option.
  if (!settings.is_batch_invariant) reduce_lone_product(request);
}

/// Whether dx and dw stay one call. Thin groups with small filters are bound by memory, and NVIDIA
/// has a kernel for both that reads dout once.
bool may_share_dout(Device device, const ConstView& x, const ConstView& w, const Dims& stride) {
  return device.kind() == DeviceKind::cuda && is_16_bit_float(x.dtype()) && x.rank() == 4 &&
         w.rank() == 4 && x.strides()[1] == 1 && w.shape()[1] <= 8 && w.shape()[1] < x.shape()[1] &&
         std::max(w.shape()[2], w.shape()[3]) <= 3 &&
         std::ranges::all_of(stride, [](std::int64_t step) { return step == 1; });
}

template <class Options>
void run_backward(Context& ctx, const ConstView& x, const ConstView& w, const ConstView& dout,
                  const ConvGradients& gradients, const Options& options) {
  const Views<Backward> all{&x,
                            &w,
                            address_or_null(options.bias),
                            address_or_null(options.residual),
                            address_or_null(options.preactivation),
                            &dout,
                            address_or_null(gradients.dx),
                            address_or_null(gradients.dw),
                            address_or_null(gradients.dbias),
                            address_or_null(gradients.dresidual)};
  const auto scalars = [&] {
    if (alpha_use(options.alpha) == ScalarUse::none) return Scalars{};
    check_apart_from_outputs<Backward>(options.alpha, "alpha", all);
    return Scalars{factor_of(options.alpha, "alpha", dout, "dout")};
  };
  auto call = invocation(
      reduce_backward, all,
      {directed_settings(options), gradients.accumulate, ctx.is_batch_invariant()}, scalars);
  const bool is_joined = all.dx != nullptr && may_share_dout(ctx.device(), x, w, options.stride);
  const std::array is_wanted{all.dx != nullptr, all.dw != nullptr && !is_joined,
                             all.dbias != nullptr || all.dresidual != nullptr};
  if (std::ranges::count(is_wanted, true) < 2 ||
      !takes_dout_as_it_is(options.activation, x.dtype(), dout.dtype())) {
    return call.run(ctx);
  }

  // The gradients share no work, and as calls of their own they can be tuned and recorded.
  const auto for_each_call = [&](const auto& visit) {
    for (std::size_t which = 0; which < is_wanted.size(); ++which) {
      if (!is_wanted[which]) continue;
      call.views = all;
      if (which != 0) call.views.dx = nullptr;
      if (which != (is_joined ? 0 : 1)) call.views.dw = nullptr;
      if (which != 2) call.views.dbias = call.views.dresidual = nullptr;
      visit();
    }
  };
  // Whatever could refuse a later one does so before the first has written.
  try {
    for_each_call([&] { call.reserve(ctx); });
  } catch (const Unsupported&) {
    // A wrong argument of a later one is reported first.
    call.views = all;
    call.check(ContextState::of(ctx));
    throw;
  }
  AnyArguments unused;
  bind_views(ctx.device(), Backward::declared_family, to_array(all).data(),
             to_array(declared_names<Backward>).data(), unused);
  for_each_call([&] { call.run(ctx); });
}

}  // namespace

Call check_filter_gradient(const ContextState& state, const ConstView& x, const ConstView& w,
                           const ConstView& dout, const View& dw, bool accumulate,
                           const ConvOptions& options) {
  return invocation(reduce_backward, {.x = &x, .w = &w, .dout = &dout, .dw = &dw},
                    {directed_settings(options), accumulate, state.is_batch_invariant()},
                    [] { return Scalars{}; })
      .check(state);
}

}  // namespace detail

void conv_backward(Context& ctx, const ConstView& x, const ConstView& w, const ConstView& dout,
                   const ConvGradients& gradients, const ConvOptions& options) {
  detail::run_backward(ctx, x, w, dout, gradients, options);
}

void conv_transpose_backward(Context& ctx, const ConstView& x, const ConstView& w,
                             const ConstView& dout, const ConvGradients& gradients,
                             const ConvTransposeOptions& options) {
  detail::run_backward(ctx, x, w, dout, gradients, options);
}

}  // namespace gemmet
