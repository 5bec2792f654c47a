#include <gemmet/backward/reduction.hpp>

#include "families/pointwise_gradient.hpp"
#include "families/selection_gradients.hpp"
#include "ops/call.hpp"
#include "ops/checks.hpp"
#include "ops/reduction_axes.hpp"

namespace gemmet {
namespace detail {
namespace {

/// dout is repeated over dx.
void reduce_sum_gradient(Request<PointwiseGradientProblem>& request,
                         const ReduceSettings& settings) {
  const Operand& dx = request.problem.dx;
  Operand& dout = request.problem.dout;
  check_real(dx, "a gradient", "dx");
  check_same_or_accumulator(dout, "dout", dx.dtype, "dx");
  const Dims is_reduced = reduced_dimensions(dx.shape, settings);
  check_dout(dout, shape_after(dx.shape, is_reduced, settings.keepdims), dout.dtype);
  keep_dimensions(dout, is_reduced, settings.keepdims);
  broadcast_to_out(dout, "dout", dx.shape);
}

void run_sum_gradient(Context& ctx, ReduceOp operation, const ConstView& dout, const View& dx,
                      const ReduceOptions& options) {
  const auto values = [&] {
    Scalars scalars;
    const std::int64_t count = count_of(dx.shape());
    if (operation == ReduceOp::mean && count > 0) {
      scalars.alpha.value =
          static_cast<double>(count_of(dout.shape())) / static_cast<double>(count);
    }
    return scalars;
  };
  invocation(reduce_sum_gradient, {.dout = &dout, .dx = &dx}, settings_of(operation, options),
             values)
      .run(ctx);
}

void reduce_extreme_gradient(Request<ExtremeGradientProblem>& request,
                             const ReduceSettings& settings) {
  auto& [x, out, dout, dx] = request.problem.named();
  check_real(x, "a gradient");
  const Dims is_reduced = reduced_dimensions(x.shape, settings);
  const Dims shape = shape_after(x.shape, is_reduced, settings.keepdims);
  check_dtype_of_out(x, out);
  if (out.shape != shape) {
    refuse("out", "has shape {}, but x {} gives {}", to_string(out.shape), to_string(x.shape),
           to_string(shape));
  }
  check_dout(dout, shape, x.dtype);
  check_gradient(dx, "dx", x, "x");
  keep_dimensions(out, is_reduced, settings.keepdims);
  keep_dimensions(dout, is_reduced, settings.keepdims);
}

void run_extreme_gradient(Context& ctx, const Views<ExtremeGradientProblem>& views,
                          const ReduceOptions& options) {
  invocation(reduce_extreme_gradient, views, settings_of(ReduceOp::amax, options)).run(ctx);
}

void reduce_top_k_gradient(Request<TopKGradientProblem>& request, const NoOptions& /*options*/) {
  const auto& [indices, dout, dx] = request.problem.named();
  check_real(dx, "a gradient", "dx");
  const int last = dx.rank() - 1;
  if (last < 0) refuse("dx", "has no dimension that the largest were taken along");
  if (indices.rank() != dx.rank() || indices.size(last) > dx.size(last) ||
      without(indices.shape, last) != without(dx.shape, last)) {
    refuse("indices", "has shape {}, but needs dx's, {}, with a last size that is no larger",
           to_string(indices.shape), to_string(dx.shape));
  }
  check_dout(dout, indices.shape, dx.dtype);
}

}  // namespace
}  // namespace detail

void sum_backward(Context& ctx, const ConstView& dout, const View& dx,
                  const ReduceOptions& options) {
  detail::run_sum_gradient(ctx, detail::ReduceOp::sum, dout, dx, options);
}

void mean_backward(Context& ctx, const ConstView& dout, const View& dx,
                   const ReduceOptions& options) {
  detail::run_sum_gradient(ctx, detail::ReduceOp::mean, dout, dx, options);
}

void amax_backward(Context& ctx, const ConstView& x, const ConstView& out, const ConstView& dout,
                   const View& dx, const ReduceOptions& options) {
  detail::run_extreme_gradient(ctx, {&x, &out, &dout, &dx}, options);
}

void amin_backward(Context& ctx, const ConstView& x, const ConstView& out, const ConstView& dout,
                   const View& dx, const ReduceOptions& options) {
  detail::run_extreme_gradient(ctx, {&x, &out, &dout, &dx}, options);
}

void top_k_backward(Context& ctx, const ConstView& indices, const ConstView& dout, const View& dx) {
  detail::invocation(detail::reduce_top_k_gradient, {&indices, &dout, &dx}).run(ctx);
}

}  // namespace gemmet
