#include "families/norm_backward.hpp"

#include <gemmet/backward/norm.hpp>

#include "ops/norm_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

using P = RowNormBackwardProblem;

struct NormBackwardSettings {
  bool is_rms;
  int axis;
  bool accumulate;

  auto fields() const {
    const auto& [first, second, third] = *this;
    return std::tie(first, second, third);
  }
};

void check_shape_of_x(const Operand& operand, std::string_view name, const Dims& x) {
  if (!operand || operand.shape == x) return;
  refuse(name, "has shape {}, but x has {}", to_string(operand.shape), to_string(x));
}

void read_sum_as_x(AnyArguments& arguments) {
  arguments.data[P::position_of("x")] = arguments.data[P::position_of("sum")];
  arguments.data[P::position_of("residual")] = nullptr;
}

void reduce_norm_backward(Request<P>& request, const NormBackwardSettings& settings) {
  P& problem = request.problem;
  const Dims shape = problem.x.shape;
  problem.is_rms = settings.is_rms;
  check_real(problem.x, problem.name());
  check_shape_of_x(problem.dout, "dout", shape);
  check_shape_of_x(problem.dsum, "dsum", shape);
  check_shape_of_x(problem.sum, "sum", shape);
  if (problem.sum && !problem.residual) refuse("sum", "needs a residual to add to x");
  check_gradient(problem.dx, "dx", problem.x, "x");
  check_gradient(problem.dresidual, "dresidual", problem.residual, "residual");
  check_parameter_gradient(problem.dscale, "dscale", problem.scale, "scale");
  check_parameter_gradient(problem.dbias, "dbias", problem.bias, "bias");
  check_mixed_dtypes(request);
  problem.row_rank = shape.size() - checked_axis(settings.axis, shape);
  problem.accumulate = settings.accumulate;
  // The inputs come first, so that a message names them and not their gradients.
  broadcast_to_out(problem.bias, "bias", shape);
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    broadcast_to_out(problem.operand(i), operand_at(request.names, i), shape);
  }
  problem.bias = {};
  if (!problem.sum) return;
  problem.x = std::exchange(problem.sum, {});
  problem.residual = {};
  request.reduced.rebind = read_sum_as_x;
}

template <class Options>
void run_norm_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                       const RowNormGradients& gradients, const Options& options,
                       const ConstView* bias) {
  invocation(reduce_norm_backward,
             {.x = &x,
              .residual = address_or_null(options.residual),
              .scale = address_or_null(options.scale),
              .dout = &dout,
              .dsum = address_or_null(gradients.dsum),
              .dx = address_or_null(gradients.dx),
              .dresidual = address_or_null(gradients.dresidual),
              .dscale = address_or_null(gradients.dscale),
              .dbias = address_or_null(gradients.dbias),
              .bias = bias,
              .sum = address_or_null(options.sum)},
             {std::is_same_v<Options, RmsNormOptions>, options.axis, gradients.accumulate},
             [&] { return norm_values(options.epsilon, x.dtype()); })
      .run(ctx);
}

}  // namespace
}  // namespace detail

void layer_norm_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                         const RowNormGradients& gradients, const LayerNormOptions& options) {
  detail::run_norm_backward(ctx, x, dout, gradients, options,
                            detail::address_or_null(options.bias));
}

void rms_norm_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                       const RowNormGradients& gradients, const RmsNormOptions& options) {
  detail::run_norm_backward(ctx, x, dout, gradients, options, nullptr);
}

}  // namespace gemmet
