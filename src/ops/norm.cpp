#include <cmath>
#include <gemmet/elementwise.hpp>
#include <gemmet/norm.hpp>

#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"

namespace gemmet {
namespace detail {
namespace {

/// What all norms check.
Call norm_call(const ContextState& state, Kind kind, const Views& views, const Names& names,
               double epsilon) {
  const DType dtype = views.a->dtype();
  check_like_x(kind, *views.a, *views.out);
  for (const Slot slot : all_slots) {
    const ConstView* const view = views[slot];
    if (view == nullptr || view->dtype() == dtype || view->dtype() == accumulator_of(dtype)) {
      continue;
    }
    refuse(names[slot], "is {}, but x of {} takes {}{}", to_string(view->dtype()), to_string(dtype),
           to_string(dtype), is_16_bit_float(dtype) ? " or f32" : "");
  }
  if (!(epsilon >= 0 && epsilon <= std::numeric_limits<float>::max())) {
    refuse("epsilon", "must be from 0 to the largest f32, not {}", epsilon);
  }
  check_range(epsilon, dtype, "epsilon");
  Call call = call_of(state, kind, views, names,
                      {.in_place = Slot::a, .writes_c_and_d = kind == Kind::layer_norm});
  call.arguments.epsilon = epsilon;
  return call;
}

/// Gives an operand with one value a row the shape of x.
void spread_statistic(Operand& statistic, const Dims& x, int axis, std::string_view name) {
  if (!statistic) return;
  const Dims shape = statistics_shape(x, axis);
  if (statistic.shape != shape && statistic.shape != part_of(x, 0, axis)) {
    refuse(name, "needs shape {} or {}, one value a row, not {}", to_string(shape),
           to_string(part_of(x, 0, axis)), to_string(statistic.shape));
  }
  statistic.shape = x;
  statistic.strides = joined(part_of(statistic.strides, 0, axis), filled(x.size() - axis, 0));
}

void norm_rows(Context& ctx, Kind kind, const ConstView& x, const View& out,
               const LayerNormOptions& options) {
  constexpr Names names{
      .a = "x", .b = "scale", .bias = "bias", .out = "out", .c = "mean", .d = "inverse_deviation"};
  ContextState& state = ContextState::of(ctx);
  Call call = norm_call(state, kind,
                        {.a = &x,
                         .b = address_or_null(options.scale),
                         .bias = address_or_null(options.bias),
                         .out = &out,
                         .c = address_or_null(options.mean),
                         .d = address_or_null(options.inverse_deviation)},
                        names, options.epsilon);
  const int axis = checked_axis(options.axis, x.shape());
  call.problem.rows.rank = x.rank() - axis;
  for (const Slot slot : {Slot::b, Slot::bias}) broadcast_to_out(call.problem, slot, names);
  for (const Slot slot : {Slot::c, Slot::d}) {
    spread_statistic(call.problem[slot], x.shape(), axis, names[slot]);
  }
  normalise_and_submit(state, call);
  // A row with no elements has 0 / 0 for its statistics.
  for (const auto* statistic : {&options.mean, &options.inverse_deviation}) {
    if (call.is_empty && *statistic) fill(ctx, std::nan(""), **statistic);
  }
}

}  // namespace
}  // namespace detail

Dims statistics_shape(const Dims& x, int axis) {
  const int first = detail::checked_axis(axis, x);
  if (std::ranges::any_of(x, [](std::int64_t size) { return size < 0; })) {
    detail::refuse("x", "{} has a negative size", to_string(x));
  }
  return detail::joined(detail::part_of(x, 0, first), detail::filled(x.size() - first, 1));
}

void layer_norm(Context& ctx, const ConstView& x, const View& out,
                const LayerNormOptions& options) {
  detail::norm_rows(ctx, detail::Kind::layer_norm, x, out, options);
}

void rms_norm(Context& ctx, const ConstView& x, const View& out, const RmsNormOptions& options) {
  detail::norm_rows(ctx, detail::Kind::rms_norm, x, out,
                    {.scale = options.scale, .axis = options.axis, .epsilon = options.epsilon});
}

void batch_norm(Context& ctx, const ConstView& x, const ConstView& mean, const ConstView& variance,
                const View& out, const BatchNormOptions& options) {
  using namespace detail;
  constexpr Names names{
      .a = "x", .b = "scale", .bias = "bias", .out = "out", .c = "mean", .d = "variance"};
  if (x.rank() < 2) refuse(names.a, "needs shape (N, C, ...), not {}", to_string(x.shape()));
  ContextState& state = ContextState::of(ctx);
  Call call = norm_call(state, Kind::batch_norm,
                        {.a = &x,
                         .b = address_or_null(options.scale),
                         .bias = address_or_null(options.bias),
                         .out = &out,
                         .c = &mean,
                         .d = &variance},
                        names, options.epsilon);
  for (const Slot slot : {Slot::b, Slot::bias, Slot::c, Slot::d}) {
    spread_over_channels(call.problem, slot, names);
  }
  normalise_and_submit(state, call);
}

}  // namespace gemmet
