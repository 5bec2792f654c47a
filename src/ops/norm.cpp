#include "families/norm.hpp"

#include <cmath>
#include <gemmet/elementwise.hpp>
#include <gemmet/norm.hpp>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"

namespace gemmet {
namespace detail {
namespace {

template <class P>
void check_dtypes(const Request<P>& request) {
  const P& problem = request.problem;
  const DType dtype = problem.x.dtype;
  check_like_x(problem.x, problem.out, problem.name());
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    const Operand& operand = problem.operand(i);
    if (!operand || operand.dtype == dtype || operand.dtype == accumulator_of(dtype)) continue;
    refuse(operand_at(request.names, i), "is {}, but x of {} takes {}{}", to_string(operand.dtype),
           to_string(dtype), to_string(dtype), is_16_bit_float(dtype) ? " or f32" : "");
  }
}

NormValues norm_values(double epsilon, DType dtype) {
  if (!(epsilon >= 0 && epsilon <= std::numeric_limits<float>::max())) {
    refuse("epsilon", "must be from 0 to the largest f32, not {}", epsilon);
  }
  check_range(epsilon, dtype, "epsilon");
  return {epsilon};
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

template <bool IsRms>
void reduce_rows(Request<RowNormProblem>& request, const int& given_axis) {
  RowNormProblem& problem = request.problem;
  const Dims& shape = problem.x.shape;
  problem.is_rms = IsRms;
  check_dtypes(request);
  const int axis = checked_axis(given_axis, shape);
  problem.row_rank = shape.size() - axis;
  broadcast_to_out(problem.scale, "scale", shape);
  broadcast_to_out(problem.bias, "bias", shape);
  broadcast_statistic(problem.mean, shape, axis, "mean");
  broadcast_statistic(problem.inverse_deviation, shape, axis, "inverse_deviation");
}

void reduce_batch(Request<BatchNormProblem>& request, const NoOptions& /*options*/) {
  BatchNormProblem& problem = request.problem;
  const Dims& shape = problem.x.shape;
  if (shape.size() < 2) refuse("x", "needs shape (N, C, ...), not {}", to_string(shape));
  check_dtypes(request);
  broadcast_channels(problem.scale, "scale", shape);
  broadcast_channels(problem.bias, "bias", shape);
  broadcast_channels(problem.mean, "mean", shape);
  broadcast_channels(problem.variance, "variance", shape);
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
  invocation(reduce_rows<false>,
             {&x, address_or_null(options.scale), address_or_null(options.bias), &out,
              address_or_null(options.mean), address_or_null(options.inverse_deviation)},
             options.axis, [&] { return norm_values(options.epsilon, x.dtype()); })
      .run(ctx);
  if (count_of(x.shape()) > 0) return;
  // A row with no elements has 0 / 0 for its statistics.
  for (const auto* statistic : {&options.mean, &options.inverse_deviation}) {
    if (*statistic) fill(ctx, std::nan(""), **statistic);
  }
}

void rms_norm(Context& ctx, const ConstView& x, const View& out, const RmsNormOptions& options) {
  using namespace detail;
  invocation(reduce_rows<true>, {.x = &x, .scale = address_or_null(options.scale), .out = &out},
             options.axis, [&] { return norm_values(options.epsilon, x.dtype()); })
      .run(ctx);
}

void batch_norm(Context& ctx, const ConstView& x, const ConstView& mean, const ConstView& variance,
                const View& out, const BatchNormOptions& options) {
  using namespace detail;
  invocation(
      reduce_batch,
      {&x, address_or_null(options.scale), address_or_null(options.bias), &out, &mean, &variance},
      {}, [&] { return norm_values(options.epsilon, x.dtype()); })
      .run(ctx);
}

}  // namespace gemmet
