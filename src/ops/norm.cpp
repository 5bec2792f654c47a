#include "families/norm.hpp"

#include <cmath>
#include <gemmet/elementwise.hpp>
#include <gemmet/norm.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/norm_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

/// Gives an operand with one value a row the shape of x.
void broadcast_statistic(Operand& statistic, const Dims& x, int axis, std::string_view name) {
  if (!statistic) return;
  const Dims shape = statistics_shape(x, axis);
  if (statistic.shape != shape && statistic.shape != part_of(x, 0, axis)) {
    refuse(name, "needs shape {} or {}, one value a row, not {}", to_string(shape),
           to_string(part_of(x, 0, axis)), to_string(statistic.shape));
  }
  statistic.shape = x;
  statistic.strides = joined(part_of(statistic.strides, 0, axis), filled(x.size() - axis, 0));
}

template <bool IsRms>
void reduce_rows(Request<RowNormProblem>& request, const int& given_axis) {
  RowNormProblem& problem = request.problem;
  const Dims& shape = problem.x.shape;
  problem.is_rms = IsRms;
  if (is_fused_norm(problem)) {
    check_real(problem.x, problem.name());
    check_shape_of_out(shape, problem.out.shape);
    check_mixed_dtypes(request);
  } else {
    check_norm_dtypes(request);
  }
  const int axis = checked_axis(given_axis, shape);
  problem.row_rank = shape.size() - axis;
  broadcast_to_out(problem.scale, "scale", shape);
  broadcast_to_out(problem.bias, "bias", shape);
  broadcast_statistic(problem.mean, shape, axis, "mean");
  broadcast_statistic(problem.inverse_deviation, shape, axis, "inverse_deviation");
  broadcast_to_out(problem.residual, "residual", shape);
  if (problem.sum && !problem.residual) refuse("sum", "needs a residual to add to x");
  if (problem.sum && problem.sum.shape != shape) {
    refuse("sum", "has shape {}, but x has {}", to_string(problem.sum.shape), to_string(shape));
  }
}

template <bool IsRms>
void run_row_norm(Context& ctx, const Views<RowNormProblem>& views, int axis, double epsilon) {
  invocation(reduce_rows<IsRms>, views, axis, [&] {
    return norm_values(epsilon, views.x->dtype());
  }).run(ctx);
  if (count_of(views.x->shape()) > 0) return;
  // A row with no elements has 0 / 0 for its statistics, which were passed as Views.
  for (const ConstView* statistic : {views.mean, views.inverse_deviation}) {
    if (statistic != nullptr) fill(ctx, std::nan(""), static_cast<const View&>(*statistic));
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
  using namespace detail;
  run_row_norm<false>(ctx,
                      {&x, address_or_null(options.residual), address_or_null(options.scale),
                       address_or_null(options.bias), &out, address_or_null(options.sum),
                       address_or_null(options.mean), address_or_null(options.inverse_deviation)},
                      options.axis, options.epsilon);
}

void rms_norm(Context& ctx, const ConstView& x, const View& out, const RmsNormOptions& options) {
  using namespace detail;
  run_row_norm<true>(ctx,
                     {.x = &x,
                      .residual = address_or_null(options.residual),
                      .scale = address_or_null(options.scale),
                      .out = &out,
                      .sum = address_or_null(options.sum),
                      .inverse_deviation = address_or_null(options.inverse_deviation)},
                     options.axis, options.epsilon);
}

}  // namespace gemmet
