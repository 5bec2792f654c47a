#include "ops/conv.hpp"

#include "core/integers.hpp"
#include "ops/fused.hpp"
#include "ops/plan_form.hpp"
#include "ops/scalars.hpp"
#include "ops/windows.hpp"

namespace gemmet {
namespace detail {
namespace {

struct ConvSettings {
  WindowOptions window;
  std::int64_t groups;
  ConvMode mode;
  FusedOptions fused;

  auto fields() const {
    const auto& [first, second, third, fourth] = *this;
    return std::tie(first, second, third, fourth);
  }
};

/// Of ConvOptions or ConvPlanOptions.
template <class Options>
ConvSettings conv_settings(const Options& options, ScalarUse alpha, ScalarUse beta) {
  return {
      {options.stride, options.dilation, options.padding},
      options.groups,
      options.mode,
      {{alpha, beta, options.activation}, options.precision, options.deterministic, options.tune}};
}

/// Checks the shapes and the window, and returns the window and out's shape.
std::pair<Window, Dims> conv_geometry(const Dims& x, const Dims& w, const WindowOptions& options,
                                      std::int64_t groups) {
  check_image(x, "x");
  if (w.size() != x.size()) {
    refuse("w", "shape {} does not have the rank of x {}", to_string(w), to_string(x));
  }
  check_sizes(w, "w");
  if (groups < 1 || x[1] % groups != 0 || w[0] % groups != 0) {
    refuse("groups", "{} must be positive and divide both {} channels and {} filters", groups, x[1],
           w[0]);
  }
  if (w[1] != x[1] / groups) {
    refuse("w", "shape {} has {} channels, but x {} has {} in each of {} groups", to_string(w),
           w[1], to_string(x), x[1] / groups, groups);
  }

  Window window;
  Dims shape{x[0], w[0]};
  for (int dim = 2; dim < x.size(); ++dim) {
    const WindowAxis axis = window_axis(x, dim, w[dim], options);
    if (w[dim] == 0) refuse("w", "shape {} has an empty window", to_string(w));
    const std::int64_t padded = axis.before + x[dim] + axis.after;
    if (padded == 0 || w[dim] - 1 > (padded - 1) / axis.dilation) {
      refuse("w", "a window of {} with dilation {} does not fit in x's padded size of {}", w[dim],
             axis.dilation, padded);
    }
    shape.push_back(((padded - 1 - ((w[dim] - 1) * axis.dilation)) / axis.stride) + 1);
    window.at(dim) = axis;
  }
  return {window, shape};
}

/// A true convolution is a cross-correlation with the filter read backwards.
void reverse_filter(Request<ConvProblem>& request) {
  Operand& filter = request.problem.w;
  std::int64_t offset = 0;
  for (int dim = 2; dim < filter.rank(); ++dim) {
    if (filter.shape[dim] == 1) continue;
    offset += (filter.shape[dim] - 1) * filter.strides[dim] * bytes_of(filter.dtype);
    filter.strides[dim] = -filter.strides[dim];
  }
  request.reduced.rebind = [offset](AnyArguments& arguments) {
    std::byte*& w = arguments.data[ConvProblem::position_of("w")];
    if (w != nullptr) w += offset;
  };
  if (!request.device.needs_alignment) return;
  filter.alignment =
      static_cast<std::uint8_t>(alignment_of(static_cast<std::uint64_t>(offset), filter.alignment));
}

void reduce_conv(Request<ConvProblem>& request, const ConvSettings& settings) {
  ConvProblem& problem = request.problem;
  apply(settings.fused, request);
  check_input_dtypes(problem, request.names, false);
  check_epilogue(problem);
  if (settings.mode > ConvMode::convolution) {
    refuse("mode", "{} is no ConvMode", static_cast<int>(settings.mode));
  }
  const auto [window, shape] =
      conv_geometry(problem.x.shape, problem.w.shape, settings.window, settings.groups);
  if (shape != problem.out.shape) {
    refuse("out", "has shape {}, but x {} with w {} gives {}", to_string(problem.out.shape),
           to_string(problem.x.shape), to_string(problem.w.shape), to_string(shape));
  }
  problem.window = window;
  problem.groups = settings.groups;
  broadcast_channels(problem.bias, "bias", shape);
  broadcast_to_out(problem.residual, "residual", shape);
  if (settings.mode == ConvMode::convolution && count_of(problem.w.shape) > 0) {
    reverse_filter(request);
  }
  if (shape.size() == 3) {
    // A signal is an image of one row.
    for_each_operand(problem, [](Operand& operand) { unsqueeze(operand, 2); });
    std::swap(problem.window.axes[0], problem.window.axes[1]);
  }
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
      .second;
}

void conv(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
          const ConvOptions& options) {
  detail::conv_invocation(x, w, out, options).run(ctx);
}

ConvPlan::ConvPlan(Context& ctx, const Layout& x, const Layout& w, const Layout& out,
                   const ConvPlanOptions& options)
    : Plan(detail::plan_conv(detail::ContextState::of(ctx),
                             {&x, &w, detail::address_or_null(options.bias),
                              detail::address_or_null(options.residual), &out},
                             options)) {}

}  // namespace gemmet
