#include "ops/conv.hpp"

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "ops/windows.hpp"

namespace gemmet {
namespace detail {
namespace {

constexpr Names names{"x", "w", "bias", "residual", "out"};

/// Checks the shapes and the window, and returns the window and out's shape.
template <class Options>
std::pair<Window, Dims> geometry_of(const Dims& x, const Dims& w, const Options& options) {
  check_image(x, names.a);
  if (w.size() != x.size()) {
    refuse(names.b, "shape {} does not have the rank of x {}", to_string(w), to_string(x));
  }
  check_sizes(w, names.b);
  Window window;
  window.groups = options.groups;
  if (window.groups < 1 || x[1] % window.groups != 0 || w[0] % window.groups != 0) {
    refuse("groups", "{} must be positive and divide both {} channels and {} filters",
           window.groups, x[1], w[0]);
  }
  if (w[1] != x[1] / window.groups) {
    refuse(names.b, "shape {} has {} channels, but x {} has {} in each of {} groups", to_string(w),
           w[1], to_string(x), x[1] / window.groups, window.groups);
  }

  Dims shape{x[0], w[0]};
  for (int dim = 2; dim < x.size(); ++dim) {
    const WindowAxis axis = window_axis(x, dim, options.stride, options.dilation, options.padding);
    if (w[dim] == 0) refuse(names.b, "shape {} has an empty window", to_string(w));
    const std::int64_t padded = axis.before + x[dim] + axis.after;
    if (padded == 0 || w[dim] - 1 > (padded - 1) / axis.dilation) {
      refuse(names.b, "a window of {} with dilation {} does not fit in x's padded size of {}",
             w[dim], axis.dilation, padded);
    }
    shape.push_back(((padded - 1 - ((w[dim] - 1) * axis.dilation)) / axis.stride) + 1);
    window.at(dim) = axis;
  }
  return {window, shape};
}

/// A true convolution is a cross-correlation with the filter read backwards.
void reverse_filter(Request& request, const DeviceTraits& device) {
  Operand& filter = request.problem.b;
  for (int dim = 2; dim < filter.rank(); ++dim) {
    if (filter.shape[dim] == 1) continue;
    request.b_offset += (filter.shape[dim] - 1) * filter.strides[dim] * bytes_of(filter.dtype);
    filter.strides[dim] = -filter.strides[dim];
  }
  if (!device.needs_alignment) return;
  filter.alignment = static_cast<std::uint8_t>(
      alignment_of(static_cast<std::uint64_t>(request.b_offset), filter.alignment));
}

/// Makes a signal an image of one row.
void add_row_dimension(Problem& problem) {
  for (const Slot slot : all_slots) {
    Operand& operand = problem[slot];
    if (!operand) continue;
    operand.shape = {operand.shape[0], operand.shape[1], 1, operand.shape[2]};
    operand.strides = {operand.strides[0], operand.strides[1], 0, operand.strides[2]};
  }
  std::swap(problem.window.axes[0], problem.window.axes[1]);
}

template <class Options>
void reduce(Request& request, const Layout& out, const Options& options,
            const DeviceTraits& device) {
  Problem& problem = request.problem;
  problem.precision = options.precision;
  problem.deterministic = options.deterministic;
  request.may_tune = options.tune;
  check_dtypes(problem, names);
  if (options.mode > ConvMode::convolution) {
    refuse("mode", "{} is no ConvMode", static_cast<int>(options.mode));
  }
  const auto [window, shape] = geometry_of(problem.a.shape, problem.b.shape, options);
  if (shape != out.shape()) {
    refuse(names.out, "has shape {}, but x {} with w {} gives {}", to_string(out.shape()),
           to_string(problem.a.shape), to_string(problem.b.shape), to_string(shape));
  }
  problem.window = window;
  check_writable(out, names.out);
  spread_over_channels(problem, Slot::bias, names);
  broadcast_to_out(problem, Slot::residual, names);
  if (options.mode == ConvMode::convolution && count_of(problem.b.shape) > 0) {
    reverse_filter(request, device);
  }
  if (shape.size() == 3) add_row_dimension(problem);
  finish(request);
}

std::shared_ptr<const PlannedCall> plan_conv(ContextState& state, const Layouts& layouts,
                                             const ConvPlanOptions& options) {
  Problem given = problem_of(Kind::conv, layouts, state.backend().traits());
  given.formula = {options.alpha, options.beta, options.activation};
  Request request{given};
  reduce(request, *layouts.out, options, state.backend().traits());
  return plan_call(state, layouts, names, given, request);
}

}  // namespace

Call check_conv(const ContextState& state, const ConstView& x, const ConstView& w, const View& out,
                const ConvOptions& options) {
  const Views views{&x, &w, address_or_null(options.bias), address_or_null(options.residual), &out};
  Call call{{problem_of(Kind::conv, views, state.backend().traits())}, {}};
  call.problem.formula = {alpha_use(options.alpha), beta_use(options.beta), options.activation};
  reduce(call, out.layout(), options, state.backend().traits());
  call.arguments = bind(state.backend().device(), views, names, options.alpha, options.beta);
  call.arguments.data.b += call.b_offset;
  return call;
}

}  // namespace detail

Dims conv_shape(const Dims& x, const Dims& w, const ConvOptions& options) {
  return detail::geometry_of(x, w, options).second;
}

void conv(Context& ctx, const ConstView& x, const ConstView& w, const View& out,
          const ConvOptions& options) {
  detail::ContextState& state = detail::ContextState::of(ctx);
  detail::submit(state, detail::check_conv(state, x, w, out, options));
}

ConvPlan::ConvPlan(Context& ctx, const Layout& x, const Layout& w, const Layout& out,
                   const ConvPlanOptions& options)
    : Plan(detail::plan_conv(detail::ContextState::of(ctx),
                             {&x, &w, detail::address_or_null(options.bias),
                              detail::address_or_null(options.residual), &out},
                             options)) {}

}  // namespace gemmet
