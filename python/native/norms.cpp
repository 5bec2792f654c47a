#include <gemmet/backward/channel_norm.hpp>
#include <gemmet/backward/norm.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

std::optional<View> row_statistic(Call& call, Given value, std::string_view name,
                                  const ConstView& x, int axis) {
  return call.side_output(
      value, name, [&] { return statistics_shape(x.shape(), axis); }, statistics_like(x));
}

/// The rest of a layer norm or an RMS norm, whose own options have been read.
template <auto Forward, auto Backward, class Options>
nb::object run_row_norm(Call& call, const ConstView& x, Given out, Options options,
                        Given inverse_deviation, Given residual, Given sum) {
  options.inverse_deviation =
      row_statistic(call, inverse_deviation, "inverse_deviation", x, options.axis);
  options.residual = call.optional_input(residual, "residual");
  options.sum = call.side_output(sum, "sum", [&] { return x.shape(); }, {});
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const RowNormGradients gradients{call.gradient("dx"), call.gradient("dscale"),
                                     call.gradient("dbias"), call.gradient("dresidual"),
                                     call.upstream("dsum")};
    return call.run([&](Context& ctx) { Backward(ctx, x, dout, gradients, options); });
  }
  const View result = call.result(out);
  return call.run([&](Context& ctx) { Forward(ctx, x, result, options); });
}

nb::object run_layer_norm(Call& call, Given x, Given out, Given scale, Given bias, Given axis,
                          Given epsilon, Given mean, Given inverse_deviation, Given residual,
                          Given sum) {
  const ConstView input = call.input(x, "x");
  LayerNormOptions options{call.optional_input(scale, "scale"), call.optional_input(bias, "bias"),
                           axis_of(axis), real_of(epsilon, "epsilon")};
  options.mean = row_statistic(call, mean, "mean", input, options.axis);
  return run_row_norm<layer_norm, layer_norm_backward>(call, input, out, options, inverse_deviation,
                                                       residual, sum);
}

nb::object run_rms_norm(Call& call, Given x, Given out, Given scale, Given axis, Given epsilon,
                        Given inverse_deviation, Given residual, Given sum) {
  const ConstView input = call.input(x, "x");
  const RmsNormOptions options{call.optional_input(scale, "scale"), axis_of(axis),
                               real_of(epsilon, "epsilon")};
  return run_row_norm<rms_norm, rms_norm_backward>(call, input, out, options, inverse_deviation,
                                                   residual, sum);
}

ChannelNormGradients channel_gradients(Call& call) {
  return {call.gradient("dx"), call.gradient("dscale"), call.gradient("dbias"),
          call.gradient("dresidual")};
}

/// The call itself refuses an x that lacks the dimension.
std::int64_t size_along(const ConstView& x, int dim) { return dim < x.rank() ? x.shape()[dim] : 0; }

nb::object run_group_norm(Call& call, Given x, Given groups, Given out, Given scale, Given bias,
                          Given epsilon, Given activation, Given mean, Given inverse_deviation) {
  const ConstView input = call.input(x, "x");
  const std::int64_t count = integer_of(groups, "groups");
  // The call itself refuses too many groups, and too few.
  const auto shape_of = [&] {
    return Dims{
        size_along(input, 0),
        std::clamp<std::int64_t>(count, 0, std::max<std::int64_t>(size_along(input, 1), 1))};
  };
  const GroupNormOptions options{
      call.optional_input(scale, "scale"),
      call.optional_input(bias, "bias"),
      real_of(epsilon, "epsilon"),
      activation_of(activation),
      call.side_output(mean, "mean", shape_of, statistics_like(input)),
      call.side_output(inverse_deviation, "inverse_deviation", shape_of, statistics_like(input))};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const ChannelNormGradients gradients = channel_gradients(call);
    return call.run(
        [&](Context& ctx) { group_norm_backward(ctx, input, count, dout, gradients, options); });
  }
  const View result = call.result(out);
  return call.run([&](Context& ctx) { group_norm(ctx, input, count, result, options); });
}

nb::object run_batch_norm(Call& call, Given x, Given mean, Given variance, Given out, Given scale,
                          Given bias, Given epsilon, Given residual, Given activation) {
  const ConstView input = call.input(x, "x");
  const ConstView means = call.input(mean, "mean");
  const ConstView variances = call.input(variance, "variance");
  const BatchNormOptions options{call.optional_input(scale, "scale"),
                                 call.optional_input(bias, "bias"), real_of(epsilon, "epsilon"),
                                 call.optional_input(residual, "residual"),
                                 activation_of(activation)};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const ChannelNormGradients gradients = channel_gradients(call);
    return call.run([&](Context& ctx) {
      batch_norm_backward(ctx, input, means, variances, dout, gradients, options);
    });
  }
  const View result = call.result(out);
  return call.run([&](Context& ctx) { batch_norm(ctx, input, means, variances, result, options); });
}

nb::object run_batch_norm_training(Call& call, Given x, Given mean, Given variance, Given out,
                                   Given scale, Given bias, Given epsilon, Given residual,
                                   Given activation, Given momentum, Given batch_mean,
                                   Given inverse_deviation) {
  const ConstView input = call.input(x, "x");
  const auto shape_of = [&] { return Dims{size_along(input, 1)}; };
  const BatchNormTrainingOptions options{
      call.optional_input(scale, "scale"),
      call.optional_input(bias, "bias"),
      real_of(epsilon, "epsilon"),
      call.optional_input(residual, "residual"),
      activation_of(activation),
      call.optional_output(mean, "mean"),
      call.optional_output(variance, "variance"),
      real_of(momentum, "momentum"),
      call.side_output(batch_mean, "batch_mean", shape_of, statistics_like(input)),
      call.side_output(inverse_deviation, "inverse_deviation", shape_of, statistics_like(input))};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const ChannelNormGradients gradients = channel_gradients(call);
    return call.run(
        [&](Context& ctx) { batch_norm_training_backward(ctx, input, dout, gradients, options); });
  }
  const View result = call.result(out);
  return call.run([&](Context& ctx) { batch_norm_training(ctx, input, result, options); });
}

}  // namespace

void define_norms(nb::module_& module) {
  define(module, "layer_norm", run_layer_norm, Role::differentiable);
  define(module, "rms_norm", run_rms_norm, Role::differentiable);
  define(module, "group_norm", run_group_norm, Role::differentiable);
  define(module, "batch_norm", run_batch_norm, Role::differentiable);
  define(module, "batch_norm_training", run_batch_norm_training, Role::differentiable);
}

}  // namespace gemmet::python
