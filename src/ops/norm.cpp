#include "families/norm.hpp"

#include <cmath>
#include <gemmet/elementwise.hpp>
#include <gemmet/norm.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/fused_norm.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/norm_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

void check_dtypes(const Request<RowNormProblem>& request) { check_norm_dtypes(request); }

void check_dtypes(const Request<FusedNormProblem>& request) {
  const FusedNormProblem& problem = request.problem;
  check_real(problem.x, problem.name());
  check_shape_of_out(problem.x.shape, problem.out.shape);
  // The first operand that is not f32, or x if that is f64, decides what the others may be.
  std::size_t decider = 0;
  for (std::size_t i = 1; i < problem.operand_count(); ++i) {
    const Operand& operand = problem.operand(i);
    const DType dtype = problem.operand(decider).dtype;
    if (!operand || operand.dtype == dtype || operand.dtype == accumulator_of(dtype)) continue;
    if (dtype != DType::f32 || !is_16_bit_float(operand.dtype)) {
      refuse(operand_at(request.names, i), "is {}, but {} of {} takes {}{}",
             to_string(operand.dtype), operand_at(request.names, decider), to_string(dtype),
             to_string(dtype),
             dtype == DType::f32 ? ", f16 or bf16" : (dtype == DType::f64 ? "" : " or f32"));
    }
    decider = i;
  }
}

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

template <class P, bool IsRms>
void reduce_rows(Request<P>& request, const int& given_axis) {
  P& problem = request.problem;
  const Dims& shape = problem.x.shape;
  problem.is_rms = IsRms;
  check_dtypes(request);
  const int axis = checked_axis(given_axis, shape);
  problem.row_rank = shape.size() - axis;
  broadcast_to_out(problem.scale, "scale", shape);
  broadcast_to_out(problem.bias, "bias", shape);
  broadcast_statistic(problem.mean, shape, axis, "mean");
  broadcast_statistic(problem.inverse_deviation, shape, axis, "inverse_deviation");
  if constexpr (std::is_same_v<P, FusedNormProblem>) {
    broadcast_to_out(problem.residual, "residual", shape);
    if (problem.sum && !problem.residual) refuse("sum", "needs a residual to add to x");
    if (problem.sum && problem.sum.shape != shape) {
      refuse("sum", "has shape {}, but x has {}", to_string(problem.sum.shape), to_string(shape));
    }
  }
}

bool is_fused(const Views<FusedNormProblem>& views) {
  const DType dtype = views.x->dtype();
  if (views.residual != nullptr || views.sum != nullptr || views.out->dtype() != dtype) return true;
  return dtype == DType::f32 && std::ranges::any_of(to_array(views), [](const ConstView* view) {
           return view != nullptr && view->dtype() != DType::f32;
         });
}

template <bool IsRms>
void run_row_norm(Context& ctx, const Views<FusedNormProblem>& views, int axis, double epsilon) {
  const auto values = [&] { return norm_values(epsilon, views.x->dtype()); };
  if (is_fused(views)) {
    return invocation(reduce_rows<FusedNormProblem, IsRms>, views, axis, values).run(ctx);
  }
  invocation(reduce_rows<RowNormProblem, IsRms>,
             {views.x, views.scale, views.bias, views.out, views.mean, views.inverse_deviation},
             axis, values)
      .run(ctx);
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
  if (count_of(x.shape()) > 0) return;
  // A row with no elements has 0 / 0 for its statistics.
  for (const auto* statistic : {&options.mean, &options.inverse_deviation}) {
    if (*statistic) fill(ctx, std::nan(""), **statistic);
  }
}

void rms_norm(Context& ctx, const ConstView& x, const View& out, const RmsNormOptions& options) {
  using namespace detail;
  run_row_norm<true>(ctx,
                     {.x = &x,
                      .residual = address_or_null(options.residual),
                      .scale = address_or_null(options.scale),
                      .out = &out,
                      .sum = address_or_null(options.sum)},
                     options.axis, options.epsilon);
}

}  // namespace gemmet
