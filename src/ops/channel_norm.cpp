#include "families/channel_norm.hpp"

#include <cmath>
#include <gemmet/backward/channel_norm.hpp>
#include <gemmet/elementwise.hpp>

#include "core/strides.hpp"
#include "families/batch_norm.hpp"
#include "ops/norm_checks.hpp"

namespace gemmet {
namespace detail {
namespace {

void check_has_channels(const Operand& x) {
  if (x.rank() < 2) refuse("x", "needs shape (N, C, ...), not {}", to_string(x.shape));
}

void reduce_batch(Request<BatchNormProblem>& request, const NoOptions& /*options*/) {
  BatchNormProblem& problem = request.problem;
  const Dims& shape = problem.x.shape;
  check_has_channels(problem.x);
  check_norm_dtypes(request);
  broadcast_channels(problem.scale, "scale", shape);
  broadcast_channels(problem.bias, "bias", shape);
  broadcast_channels(problem.mean, "mean", shape);
  broadcast_channels(problem.variance, "variance", shape);
}

/// What both directions check, but for the other operands of x's shape.
template <class P>
void check_channel_norm(Request<P>& request, const ChannelNormAttributes& norm) {
  P& problem = request.problem;
  const Operand& x = problem.x;
  problem.norm = norm;
  check_has_channels(x);
  check_real(x, problem.name());
  check_range(norm.activation, x.dtype);
  const std::int64_t channels = x.size(1);
  const bool has_groups = norm.kind == ChannelNormKind::group;
  if (!has_groups) {
    problem.norm.groups = channels;
  } else if (norm.groups < 1 || channels % norm.groups != 0) {
    refuse("groups", "must divide x's {} channels, not {}", channels, norm.groups);
  }
  if (norm.kind == ChannelNormKind::training && channels > 0 && count_of(x.shape) == channels) {
    refuse("x", "needs more than one value a channel in training, but has shape {}",
           to_string(x.shape));
  }
  for (std::size_t i = P::image_count; i < problem.operand_count(); ++i) {
    const Operand& operand = problem.operand(i);
    const std::string_view name = operand_at(request.names, i);
    const bool is_per_group =
        has_groups && (&operand == &problem.mean || &operand == &problem.inverse_deviation);
    const Dims shape = is_per_group ? Dims{x.size(0), norm.groups} : Dims{channels};
    check_same_or_accumulator(operand, name, x.dtype, "x");
    if (operand && operand.shape != shape) {
      refuse(name, "needs shape {}, one value a {}, not {}", to_string(shape),
             is_per_group ? "group of each image" : "channel", to_string(operand.shape));
    }
  }
  check_addend_dtype(problem.residual, "residual", x);
}

void reduce_forward(Request<ChannelNormProblem>& request, const ChannelNormAttributes& norm) {
  ChannelNormProblem& problem = request.problem;
  check_channel_norm(request, norm);
  check_like_x(problem.x, problem.out, problem.name());
  broadcast_to_out(problem.residual, "residual", problem.x.shape);
}

struct BackwardOptions {
  auto fields() const {
    const auto& [one, two] = *this;
    return std::tie(one, two);
  }
  ChannelNormAttributes norm;
  bool accumulate = false;
};

void reduce_backward(Request<ChannelNormBackwardProblem>& request, const BackwardOptions& options) {
  ChannelNormBackwardProblem& problem = request.problem;
  problem.accumulate = options.accumulate;
  check_channel_norm(request, options.norm);
  check_dout(problem.dout, problem.x.shape, problem.x.dtype);
  check_gradient(problem.dx, "dx", problem.x, "x");
  check_gradient(problem.dresidual, "dresidual", problem.residual, "residual");
  check_parameter_gradient(problem.dscale, "dscale", problem.scale, "scale");
  check_parameter_gradient(problem.dbias, "dbias", problem.bias, "bias");
  broadcast_to_out(problem.residual, "residual", problem.x.shape);
  broadcast_to_out(problem.dresidual, "dresidual", problem.x.shape);
}

auto channel_norm_values(double epsilon, double momentum, DType dtype) {
  return [=] {
    if (!std::isfinite(momentum)) refuse("momentum", "must be finite, not {}", momentum);
    return ChannelNormValues{norm_values(epsilon, dtype).epsilon, momentum};
  };
}

/// `views` gains the operands that all options have.
template <class Options>
void run_forward(Context& ctx, Views<ChannelNormProblem> views, ChannelNormKind kind,
                 std::int64_t groups, const Options& options, double momentum = 0) {
  views.scale = address_or_null(options.scale);
  views.bias = address_or_null(options.bias);
  invocation(reduce_forward, views, {kind, groups, options.activation},
             channel_norm_values(options.epsilon, momentum, views.x->dtype()))
      .run(ctx);
  if (count_of(views.x->shape()) > 0) return;
  // No elements have 0 / 0 for their statistics. As in PyTorch, the running ones are left alone.
  for (const ConstView* statistic : {views.mean, views.inverse_deviation}) {
    if (statistic != nullptr) fill(ctx, std::nan(""), static_cast<const View&>(*statistic));
  }
}

template <class Options>
void run_backward(Context& ctx, Views<ChannelNormBackwardProblem> views, ChannelNormKind kind,
                  std::int64_t groups, const ChannelNormGradients& gradients,
                  const Options& options) {
  views.scale = address_or_null(options.scale);
  views.bias = address_or_null(options.bias);
  views.dx = address_or_null(gradients.dx);
  views.dresidual = address_or_null(gradients.dresidual);
  views.dscale = address_or_null(gradients.dscale);
  views.dbias = address_or_null(gradients.dbias);
  invocation(reduce_backward, views, {{kind, groups, options.activation}, gradients.accumulate},
             channel_norm_values(options.epsilon, 0, views.x->dtype()))
      .run(ctx);
}

}  // namespace
}  // namespace detail

void batch_norm(Context& ctx, const ConstView& x, const ConstView& mean, const ConstView& variance,
                const View& out, const BatchNormOptions& options) {
  using namespace detail;
  if (options.residual || options.activation != Activation::identity()) {
    return run_forward(ctx,
                       {.x = &x,
                        .residual = address_or_null(options.residual),
                        .out = &out,
                        .given_mean = &mean,
                        .variance = &variance},
                       ChannelNormKind::inference, 0, options);
  }
  invocation(
      reduce_batch,
      {&x, address_or_null(options.scale), address_or_null(options.bias), &out, &mean, &variance},
      {}, [&] { return norm_values(options.epsilon, x.dtype()); })
      .run(ctx);
}

void group_norm(Context& ctx, const ConstView& x, std::int64_t groups, const View& out,
                const GroupNormOptions& options) {
  using namespace detail;
  run_forward(ctx,
              {.x = &x,
               .out = &out,
               .mean = address_or_null(options.mean),
               .inverse_deviation = address_or_null(options.inverse_deviation)},
              ChannelNormKind::group, groups, options);
}

void batch_norm_training(Context& ctx, const ConstView& x, const View& out,
                         const BatchNormTrainingOptions& options) {
  using namespace detail;
  run_forward(ctx,
              {.x = &x,
               .residual = address_or_null(options.residual),
               .out = &out,
               .mean = address_or_null(options.mean),
               .inverse_deviation = address_or_null(options.inverse_deviation),
               .running_mean = address_or_null(options.running_mean),
               .running_variance = address_or_null(options.running_variance)},
              ChannelNormKind::training, 0, options, options.momentum);
}

void group_norm_backward(Context& ctx, const ConstView& x, std::int64_t groups,
                         const ConstView& dout, const ChannelNormGradients& gradients,
                         const GroupNormOptions& options) {
  using namespace detail;
  run_backward(ctx,
               {.x = &x,
                .dout = &dout,
                .mean = address_or_null(options.mean),
                .inverse_deviation = address_or_null(options.inverse_deviation)},
               ChannelNormKind::group, groups, gradients, options);
}

void batch_norm_training_backward(Context& ctx, const ConstView& x, const ConstView& dout,
                                  const ChannelNormGradients& gradients,
                                  const BatchNormTrainingOptions& options) {
  using namespace detail;
  run_backward(ctx,
               {.x = &x,
                .residual = address_or_null(options.residual),
                .dout = &dout,
                .mean = address_or_null(options.mean),
                .inverse_deviation = address_or_null(options.inverse_deviation)},
               ChannelNormKind::training, 0, gradients, options);
}

void batch_norm_backward(Context& ctx, const ConstView& x, const ConstView& mean,
                         const ConstView& variance, const ConstView& dout,
                         const ChannelNormGradients& gradients, const BatchNormOptions& options) {
  using namespace detail;
  run_backward(ctx,
               {.x = &x,
                .residual = address_or_null(options.residual),
                .dout = &dout,
                .mean = &mean,
                .variance = &variance},
               ChannelNormKind::inference, 0, gradients, options);
}

}  // namespace gemmet
