#include "call.hpp"
#include "packed.hpp"

namespace gemmet::python {
namespace {

Precision precision_of(Given value) {
  return choice_of<Precision>(value, "precision", {"strict", "tf32", "f32_split"});
}

/// The dtype of a new result. That of FP8 or int8 inputs must be wider than theirs.
Call::Like product_like(DType input, const MatmulOptions& options) {
  if (size_in_bits(input) != 8) return {.keeps_format = false};
  const std::optional<ConstView>& term = options.bias ? options.bias : options.residual;
  if (term && term->dtype() == DType::f16) return {.dtype = "float16", .keeps_format = false};
  if (term && term->dtype() == DType::bf16) return {.dtype = "bfloat16", .keeps_format = false};
  const bool is_bare = !term && !options.a_scale && !options.b_scale &&
                       options.alpha.value() == 1.0 && options.activation == Activation::identity();
  return {.dtype = input == DType::i8 && is_bare ? "int32" : "float32", .keeps_format = false};
}

/// None, or a gemmet.InputNorm, which is a tuple.
std::optional<InputNorm> norm_of(Call& call, Given value) {
  if (value.is_none()) return std::nullopt;
  if (!PyTuple_Check(value.ptr()) || PyTuple_GET_SIZE(value.ptr()) != 4) {
    refuse("norm", "must be an InputNorm, not " + class_name(value));
  }
  const auto field = [&](int index) -> Given { return PyTuple_GET_ITEM(value.ptr(), index); };
  return InputNorm{call.optional_input(field(0), "norm.scale"),
                   call.optional_input(field(1), "norm.bias"), real_of(field(2), "norm.epsilon"),
                   flag_of(field(3), "norm.centred")};
}

nb::object matmul(Given a, Given b, Given out, Given alpha, Given beta, Given bias, Given residual,
                  Given activation, Given precision, Given deterministic, Given tune, Given a_scale,
                  Given b_scale, Given norm, Given gate, Given gate_bias) {
  Call call;
  const ConstView left = call.input(a, "a");
  const PackedWeights* const packed = packed_in(b);
  const PackedWeights* const packed_gate = packed_gate_in(gate, packed);
  const ConstView right = packed != nullptr ? left : call.input(b, "b");
  MatmulOptions options{
      .bias = call.optional_input(bias, "bias"),
      .residual = call.optional_input(residual, "residual"),
      .activation = activation_of(activation),
      .precision = precision_of(precision),
      .deterministic = flag_of(deterministic, "deterministic"),
      .tune = flag_of(tune, "tune"),
      .a_scale = call.optional_input(a_scale, "a_scale"),
      .b_scale = call.optional_input(b_scale, "b_scale"),
      .norm = norm_of(call, norm),
      .gate = packed != nullptr ? std::nullopt : call.optional_input(gate, "gate"),
      .gate_bias = call.optional_input(gate_bias, "gate_bias"),
      .packed_gate = packed_gate};
  options.alpha = call.scalar(alpha, "alpha");
  options.beta = call.beta(beta, out);
  if (packed != nullptr) {
    const View product = call.result(
        out, [&] { return packed_product_shape(left.shape(), *packed); }, {.keeps_format = false});
    return call.run([&](Context& ctx) { gemmet::matmul(ctx, left, *packed, product, options); });
  }
  const View product = call.result(
      out, [&] { return matmul_shape(left.shape(), right.shape()); },
      product_like(left.dtype(), options));
  return call.run([&](Context& ctx) { gemmet::matmul(ctx, left, right, product, options); });
}

nb::object gated_activate(Given x, Given gate, Given activation, Given out) {
  Call call;
  const ConstView input = call.input(x, "x");
  const ConstView gates = call.input(gate, "gate");
  const Activation function = activation_of(activation);
  const View result = call.result(out);
  return call.run(
      [&](Context& ctx) { gemmet::gated_activate(ctx, input, gates, function, result); });
}

nb::object conv(Given x, Given w, Given out, Given bias, Given residual, Given activation,
                Given stride, Given padding, Given dilation, Given groups, Given mode, Given alpha,
                Given beta, Given precision, Given deterministic, Given tune) {
  Call call;
  const ConstView image = call.input(x, "x");
  const ConstView filter = call.input(w, "w");
  const ConvOptions options{
      .bias = call.optional_input(bias, "bias"),
      .residual = call.optional_input(residual, "residual"),
      .activation = activation_of(activation),
      .stride = sizes_of(stride, "stride"),
      .padding = padding_of(padding),
      .dilation = sizes_of(dilation, "dilation"),
      .groups = integer_of(groups, "groups"),
      .mode = choice_of<ConvMode>(mode, "mode", {"cross_correlation", "convolution"}),
      .alpha = call.scalar(alpha, "alpha"),
      .beta = call.beta(beta, out),
      .precision = precision_of(precision),
      .deterministic = flag_of(deterministic, "deterministic"),
      .tune = flag_of(tune, "tune")};
  const View result =
      call.result(out, [&] { return conv_shape(image.shape(), filter.shape(), options); });
  return call.run([&](Context& ctx) { gemmet::conv(ctx, image, filter, result, options); });
}

void set_tuning_from(Given enabled) { set_tuning(flag_of(enabled, "enabled")); }

void set_batch_invariant_from(Given enabled) { set_batch_invariant(flag_of(enabled, "enabled")); }

}  // namespace

void define_products(nb::module_& module) {
  define(module, "matmul", matmul);
  define(module, "gated_activate", gated_activate);
  define(module, "conv", conv);
  define(module, "set_tuning", set_tuning_from);
  define(module, "set_batch_invariant", set_batch_invariant_from);
  module.def("is_batch_invariant", is_batch_invariant);
}

}  // namespace gemmet::python
