#include <gemmet/backward/elementwise.hpp>
#include <gemmet/backward/softmax.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

nb::object activate(Call& call, Given x, Given activation, Given out, Given alpha, Given beta) {
  const ConstView input = call.input(x, "x");
  const Activation function = activation_of(activation);
  const ActivateOptions options{call.scalar(alpha, "alpha"), call.beta(beta, out)};
  if (call.is_backward()) {
    // An out that is given is a ReLU's, and stands in for x.
    const ConstView at = call.optional_input(out, "out").value_or(input);
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { activate_backward(ctx, at, function, dout, dx, options); });
  }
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
nb::object copy_into(Call& call, Given x, Given out) {
  const ConstView source = call.input(x, "x");
  return run_copy(call, Operation, source, call.returned(out, "out"));
}

nb::object pack_channels(Call& call, Given x, Given width, Given out) {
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

nb::object fill(Call& call, Given value, Given out) {
  const View result = call.returned(out, "out");
  if (const auto integer = result.dtype() == DType::i64 ? beyond_double(value) : std::nullopt) {
    const ConstView source{std::span{&*integer, 1}, Dims{}};
    return run_copy(call, gemmet::copy, source.broadcast_to(result.shape()), result);
  }
  const Scalar element = call.scalar(value, "value");
  return call.run([&](Context& ctx) { gemmet::fill(ctx, element, result); });
}

template <auto Operation, auto Backward>
nb::object softmax(Call& call, Given x, Given axis, Given out, Given scale, Given causal,
                   Given lengths) {
  const ConstView input = call.input(x, "x");
  const int mask =
      causal.is_none() ? 0 : 1 + index_of(causal, "causal", {"top_left", "bottom_right"});
  const SoftmaxOptions options{axis_of(axis), call.scalar(scale, "scale"),
                               static_cast<Causal>(mask), call.optional_input(lengths, "lengths")};
  if (call.is_backward()) {
    const ConstView result = call.input(out, "out");
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { Backward(ctx, result, dout, dx, options); });
  }
  const View result = call.result(out);
  return call.run([&](Context& ctx) { Operation(ctx, input, result, options); });
}

nb::object run_cross_entropy(Call& call, Given logits, Given targets, Given out, Given weight,
                             Given ignore_index, Given label_smoothing, Given reduction,
                             Given logsumexp, Given dlogits) {
  const ConstView scores = call.input(logits, "logits");
  const ConstView classes = call.input(targets, "targets");
  CrossEntropyOptions options{integer_of(ignore_index, "ignore_index"),
                              real_of(label_smoothing, "label_smoothing"),
                              loss_reduction_of(reduction), call.optional_input(weight, "weight")};
  options.logsumexp = call.side_output(
      logsumexp, "logsumexp", [&] { return classes.shape(); }, statistics_like(scores));
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View gradient = call.dx("dlogits");
    return call.run([&](Context& ctx) {
      cross_entropy_backward(ctx, scores, classes, dout, gradient, options);
    });
  }
  options.dlogits =
      call.side_output(dlogits, "dlogits", [&] { return scores.shape(); }, {.format = &scores});
  const View result = call.result(out, [&] { return cross_entropy_shape(scores.shape(), options); },
                                  {.keeps_format = false});
  return call.run([&](Context& ctx) { cross_entropy(ctx, scores, classes, result, options); });
}

}  // namespace

void define_layers(nb::module_& module) {
  define(module, "activate", activate, Role::differentiable);
  define(module, "copy", copy_into<gemmet::copy>);
  define(module, "fill", fill);
  define(module, "pack_channels", pack_channels);
  define(module, "unpack_channels", copy_into<gemmet::unpack_channels>);
  define(module, "softmax", softmax<gemmet::softmax, softmax_backward>, Role::differentiable);
  define(module, "log_softmax", softmax<gemmet::log_softmax, log_softmax_backward>,
         Role::differentiable);
  define(module, "cross_entropy", run_cross_entropy, Role::differentiable);
}

}  // namespace gemmet::python
