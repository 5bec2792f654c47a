#include "families/batch_norm.hpp"

#include <gemmet/norm.hpp>

#include "ops/norm_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

void reduce_batch(Request<BatchNormProblem>& request, const NoOptions& /*options*/) {
  BatchNormProblem& problem = request.problem;
  const Dims& shape = problem.x.shape;
  if (shape.size() < 2) refuse("x", "needs shape (N, C, ...), not {}", to_string(shape));
  check_norm_dtypes(request);
  broadcast_channels(problem.scale, "scale", shape);
  broadcast_channels(problem.bias, "bias", shape);
  broadcast_channels(problem.mean, "mean", shape);
  broadcast_channels(problem.variance, "variance", shape);
}

}  // namespace
}  // namespace detail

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
