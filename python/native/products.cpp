#include <gemmet/backward/conv.hpp>
#include <gemmet/backward/elementwise.hpp>
#include <gemmet/backward/matmul.hpp>

#include "core/strides.hpp"
#include "entries.hpp"
#include "packed.hpp"

namespace gemmet::python {
namespace {

Precision precision_of(Given value) {
  return choice_of<Precision>(value, "precision", {"strict", "tf32", "f32_split"});
}

/// The dtype of a new result. That of FP8 or int8 inputs must be wider than theirs.
Call::Like product_like(DType input, const MatmulOptions& options, Given alpha) {
  if (size_in_bits(input) != 8) return {.keeps_format = false};
  const std::optional<ConstView>& term = options.bias ? options.bias : options.residual;
  if (term && term->dtype() == DType::f16) return {.dtype = "float16", .keeps_format = false};
  if (term && term->dtype() == DType::bf16) return {.dtype = "bfloat16", .keeps_format = false};
  const bool is_bare = !term && !options.a_scale && !options.b_scale && !is_array(alpha) &&
                       options.alpha.value() == 1.0 && options.activation == Activation::identity();
  return {.dtype = input == DType::i8 && is_bare ? "int32" : "float32", .keeps_format = false};
}

/// In a backward call an out that is given is a ReLU's, and stands in for the preactivation.
template <class ShapeOf>
std::optional<View> preactivation_of(Call& call, Given preactivation, Given out,
                                     const ShapeOf& shape_of, const Call::Like& like) {
  if (call.is_backward() && !out.is_none()) return call.output(out, "out");
  return call.side_output(preactivation, "preactivation", shape_of, like);
}

nb::object matmul(Call& call, Given a, Given b, Given out, Given alpha, Given beta, Given bias,
                  Given residual, Given activation, Given precision, Given deterministic,
                  Given tune, Given a_scale, Given b_scale, Given norm, Given norm_scale,
                  Given norm_bias, Given norm_epsilon, Given norm_centred, Given gate,
                  Given gate_bias, Given preactivation) {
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
      .gate = packed != nullptr ? std::nullopt : call.optional_input(gate, "gate"),
      .gate_bias = call.optional_input(gate_bias, "gate_bias"),
      .packed_gate = packed_gate};
  options.alpha = call.scalar(alpha, "alpha");
  options.beta = call.beta(beta, out);
  if (norm.is(Py_True)) {
    options.norm = InputNorm{
        call.optional_input(norm_scale, "norm.scale"), call.optional_input(norm_bias, "norm.bias"),
        real_of(norm_epsilon, "norm.epsilon"), flag_of(norm_centred, "norm.centred")};
  }
  const auto shape_of = [&] {
    return packed != nullptr ? packed_product_shape(left.shape(), *packed)
                             : matmul_shape(left.shape(), right.shape());
  };
  const Call::Like like = product_like(left.dtype(), options, alpha);
  const auto kept_shape = [&] {
    return options.gate ? detail::joined({2}, shape_of()) : shape_of();
  };
  options.preactivation = preactivation_of(call, preactivation, out, kept_shape, like);
  if (call.is_backward()) {
    if (packed != nullptr) refuse("b", "must be unpacked for a gradient");
    const ConstView dout = call.dout();
    const MatmulGradients gradients{call.gradient("da"),          call.gradient("db"),
                                    call.gradient("dbias"),       call.gradient("dresidual"),
                                    call.gradient("dgate"),       call.gradient("dgate_bias"),
                                    call.gradient("dnorm_scale"), call.gradient("dnorm_bias")};
    return call.run(
        [&](Context& ctx) { matmul_backward(ctx, left, right, dout, gradients, options); });
  }
  const View product = call.result(out, shape_of, like);
  return call.run([&](Context& ctx) {
    if (packed != nullptr) return gemmet::matmul(ctx, left, *packed, product, options);
    gemmet::matmul(ctx, left, right, product, options);
  });
}

nb::object gated_activate(Call& call, Given x, Given gate, Given activation, Given out) {
  const ConstView input = call.input(x, "x");
  const ConstView gates = call.input(gate, "gate");
  const Activation function = activation_of(activation);
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const GatedGradients gradients{call.gradient("dx"), call.gradient("dgate")};
    return call.run([&](Context& ctx) {
      gated_activate_backward(ctx, input, gates, function, dout, gradients);
    });
  }
  const View result = call.result(out);
  return call.run(
      [&](Context& ctx) { gemmet::gated_activate(ctx, input, gates, function, result); });
}

/// Options are ConvOptions, or ConvTransposeOptions with an output_padding.
template <class Options, Dims (*Shape)(const Dims&, const Dims&, const Options&), auto Forward,
          auto Backward>
nb::object run_conv(Call& call, Given x, Given w, Given out, Given bias, Given residual,
                    Given activation, Given stride, Given padding, Given dilation, Given groups,
                    Given mode, Given alpha, Given beta, Given precision, Given deterministic,
                    Given tune, Given preactivation, Given output_padding) {
  constexpr bool is_transposed = std::is_same_v<Options, ConvTransposeOptions>;
  const ConstView image = call.input(x, "x");
  const ConstView filter = call.input(w, "w");
  Options options{.bias = call.optional_input(bias, "bias"),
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
  if constexpr (is_transposed) options.output_padding = sizes_of(output_padding, "output_padding");
  const auto shape_of = [&] { return Shape(image.shape(), filter.shape(), options); };
  options.preactivation = preactivation_of(call, preactivation, out, shape_of, {});
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const ConvGradients gradients{call.gradient("dx"), call.gradient("dw"), call.gradient("dbias"),
                                  call.gradient("dresidual")};
    return call.run([&](Context& ctx) { Backward(ctx, image, filter, dout, gradients, options); });
  }
  const View result = call.result(out, shape_of);
  return call.run([&](Context& ctx) { Forward(ctx, image, filter, result, options); });
}

void set_tuning_from(Given enabled) { set_tuning(flag_of(enabled, "enabled")); }

void set_batch_invariant_from(Given enabled) { set_batch_invariant(flag_of(enabled, "enabled")); }

}  // namespace

void define_products(nb::module_& module) {
  define(module, "matmul", matmul, Role::differentiable);
  define(module, "gated_activate", gated_activate, Role::differentiable);
  define(module, "conv", run_conv<ConvOptions, conv_shape, conv, conv_backward>,
         Role::differentiable);
  define(
      module, "conv_transpose",
      run_conv<ConvTransposeOptions, conv_transpose_shape, conv_transpose, conv_transpose_backward>,
      Role::differentiable);
  module.def("set_tuning", set_tuning_from, nb::arg().none());
  module.def("set_batch_invariant", set_batch_invariant_from, nb::arg().none());
  module.def("is_batch_invariant", is_batch_invariant);
}

}  // namespace gemmet::python
