#include "call.hpp"

namespace gemmet::python {
namespace {

nb::object max_pool(Given x, Given window, Given out, Given stride, Given padding, Given dilation,
                    Given ceil_mode, Given indices) {
  Call call;
  const ConstView image = call.input(x, "x");
  const Dims taps = sizes_of(window, "window");
  const MaxPoolOptions options{pool_stride_of(stride), padding_of(padding),
                               sizes_of(dilation, "dilation"), flag_of(ceil_mode, "ceil_mode"),
                               call.optional_output(indices, "indices")};
  const View result =
      call.result(out, [&] { return max_pool_shape(image.shape(), taps, options); });
  return call.run([&](Context& ctx) { gemmet::max_pool(ctx, image, taps, result, options); });
}

nb::object avg_pool(Given x, Given window, Given out, Given stride, Given padding, Given ceil_mode,
                    Given count_padding) {
  Call call;
  const ConstView image = call.input(x, "x");
  const Dims taps = sizes_of(window, "window");
  const AvgPoolOptions options{pool_stride_of(stride), padding_of(padding),
                               flag_of(ceil_mode, "ceil_mode"),
                               flag_of(count_padding, "count_padding")};
  const View result =
      call.result(out, [&] { return avg_pool_shape(image.shape(), taps, options); });
  return call.run([&](Context& ctx) { gemmet::avg_pool(ctx, image, taps, result, options); });
}

nb::object global_max_pool(Given x, Given out, Given indices) {
  Call call;
  const ConstView image = call.input(x, "x");
  const GlobalMaxPoolOptions options{call.optional_output(indices, "indices")};
  const View result = call.result(out, [&] { return global_pool_shape(image.shape()); });
  return call.run([&](Context& ctx) { gemmet::global_max_pool(ctx, image, result, options); });
}

nb::object global_avg_pool(Given x, Given out) {
  Call call;
  const ConstView image = call.input(x, "x");
  const View result = call.result(out, [&] { return global_pool_shape(image.shape()); });
  return call.run([&](Context& ctx) { gemmet::global_avg_pool(ctx, image, result); });
}

nb::object activate(Given x, Given activation, Given out, Given alpha, Given beta) {
  Call call;
  const ConstView input = call.input(x, "x");
  const Activation function = activation_of(activation);
  const ActivateOptions options{call.scalar(alpha, "alpha"), call.beta(beta, out)};
  const View result = call.result(out);
  return call.run([&](Context& ctx) { gemmet::activate(ctx, input, function, result, options); });
}

using Copy = void (*)(Context&, const ConstView&, const View&);

nb::object run_copy(Call& call, Copy copy, const ConstView& source, const View& destination) {
  return call.run([&](Context& ctx) {
    // Python may read, change or free the host's side as soon as the call returns.
    const bool waits = source.device() == Device::cpu() || destination.device() == Device::cpu();
    if (waits) ctx.synchronize();  // During capture this throws, with nothing enqueued.
    copy(ctx, source, destination);
    if (waits) ctx.synchronize();
  });
}

template <Copy Operation>
nb::object copy_into(Given x, Given out) {
  Call call;
  const ConstView source = call.input(x, "x");
  return run_copy(call, Operation, source, call.returned(out, "out"));
}

nb::object pack_channels(Given x, Given width, Given out) {
  Call call;
  const ConstView source = call.input(x, "x");
  const Dims shape = packed_channels_shape(source.shape(), integer_of(width, "width"));
  const View packed = call.result(out, [&] { return shape; }, {.keeps_format = false});
  if (packed.shape() != shape) {
    refuse("out", "has shape " + to_string(packed.shape()) + ", not " + to_string(shape));
  }
  return run_copy(call, gemmet::pack_channels, source, packed);
}

/// The value, if it is a 64-bit integer on the host that a Scalar would round.
std::optional<std::int64_t> beyond_double(Given value) {
  std::int64_t integer = 0;
  if (is_array(value)) {
    const Array array = read_array(framework_for(value, "value"), value, "value", false);
    if (array.view.device() == Device::cpu() && array.view.dtype() == DType::i64 &&
        array.view.layout().element_count() == 1) {
      integer = *static_cast<const std::int64_t*>(array.view.data());
    }
  } else if (PyIndex_Check(value.ptr()) != 0) {
    integer = PyLong_AsLongLong(value.ptr());
    PyErr_Clear();  // A larger one gives -1 here, and then saturates as a Scalar.
  }
  constexpr std::int64_t exact = std::int64_t{1} << 53;
  return integer > exact || integer < -exact ? std::optional{integer} : std::nullopt;
}

nb::object fill(Given value, Given out) {
  Call call;
  const View result = call.returned(out, "out");
  if (const auto integer = result.dtype() == DType::i64 ? beyond_double(value) : std::nullopt) {
    const ConstView source{std::span{&*integer, 1}, Dims{}};
    return run_copy(call, gemmet::copy, source.broadcast_to(result.shape()), result);
  }
  const Scalar element = call.scalar(value, "value");
  return call.run([&](Context& ctx) { gemmet::fill(ctx, element, result); });
}

template <auto Operation>
nb::object softmax(Given x, Given axis, Given out, Given scale, Given causal, Given lengths) {
  Call call;
  const ConstView input = call.input(x, "x");
  const int mask =
      causal.is_none() ? 0 : 1 + index_of(causal, "causal", {"top_left", "bottom_right"});
  const SoftmaxOptions options{axis_of(axis), call.scalar(scale, "scale"),
                               static_cast<Causal>(mask), call.optional_input(lengths, "lengths")};
  const View result = call.result(out);
  return call.run([&](Context& ctx) { Operation(ctx, input, result, options); });
}

nb::object layer_norm(Given x, Given out, Given scale, Given bias, Given axis, Given epsilon,
                      Given mean, Given inverse_deviation, Given residual, Given sum) {
  Call call;
  const ConstView input = call.input(x, "x");
  const LayerNormOptions options{call.optional_input(scale, "scale"),
                                 call.optional_input(bias, "bias"),
                                 axis_of(axis),
                                 real_of(epsilon, "epsilon"),
                                 call.optional_output(mean, "mean"),
                                 call.optional_output(inverse_deviation, "inverse_deviation"),
                                 call.optional_input(residual, "residual"),
                                 call.optional_output(sum, "sum")};
  const View result = call.result(out);
  return call.run([&](Context& ctx) { gemmet::layer_norm(ctx, input, result, options); });
}

nb::object rms_norm(Given x, Given out, Given scale, Given axis, Given epsilon, Given residual,
                    Given sum) {
  Call call;
  const ConstView input = call.input(x, "x");
  const RmsNormOptions options{
      call.optional_input(scale, "scale"), axis_of(axis), real_of(epsilon, "epsilon"),
      call.optional_input(residual, "residual"), call.optional_output(sum, "sum")};
  const View result = call.result(out);
  return call.run([&](Context& ctx) { gemmet::rms_norm(ctx, input, result, options); });
}

nb::object batch_norm(Given x, Given mean, Given variance, Given out, Given scale, Given bias,
                      Given epsilon) {
  Call call;
  const ConstView input = call.input(x, "x");
  const ConstView means = call.input(mean, "mean");
  const ConstView variances = call.input(variance, "variance");
  const BatchNormOptions options{call.optional_input(scale, "scale"),
                                 call.optional_input(bias, "bias"), real_of(epsilon, "epsilon")};
  const View result = call.result(out);
  return call.run(
      [&](Context& ctx) { gemmet::batch_norm(ctx, input, means, variances, result, options); });
}

}  // namespace

void define_layers(nb::module_& module) {
  define(module, "max_pool", max_pool);
  define(module, "avg_pool", avg_pool);
  define(module, "global_max_pool", global_max_pool);
  define(module, "global_avg_pool", global_avg_pool);
  define(module, "activate", activate);
  define(module, "copy", copy_into<gemmet::copy>);
  define(module, "fill", fill);
  define(module, "pack_channels", pack_channels);
  define(module, "unpack_channels", copy_into<gemmet::unpack_channels>);
  define(module, "softmax", softmax<gemmet::softmax>);
  define(module, "log_softmax", softmax<gemmet::log_softmax>);
  define(module, "layer_norm", layer_norm);
  define(module, "rms_norm", rms_norm);
  define(module, "batch_norm", batch_norm);
}

}  // namespace gemmet::python
