#include "support/conv_operations.hpp"

#include <gemmet/backward/conv.hpp>

namespace gemmet::test {
namespace {

constexpr bool output = true;

/// x, w, bias, residual and `last`, which has out's shape.
template <class Options>
std::vector<Argument> forward_arguments(DType dtype, Draw& draw, const char* last, bool is_output) {
  const Dims x{draw.between(2, 4), draw.between(2, 9), draw.between(3, 9), draw.between(3, 9)};
  const std::int64_t filters = draw.between(2, 9);
  constexpr bool is_transposed = std::is_same_v<Options, ConvTransposeOptions>;
  const Dims w = is_transposed ? Dims{x[1], filters, 3, 2} : Dims{filters, x[1], 3, 2};
  const Dims out = is_transposed ? conv_transpose_shape(x, w, {.stride = 2, .padding = 1})
                                 : conv_shape(x, w, {.padding = 1});
  return {{"x", dtype, x},
          {"w", dtype, w},
          {"bias", dtype, {filters}},
          {"residual", dtype, out},
          {last, dtype, out, is_output}};
}

template <class Options>
Options options_of(const Views& v, Activation activation) {
  return {.bias = v[2],
          .residual = v[3],
          .activation = activation,
          .stride = std::is_same_v<Options, ConvTransposeOptions> ? 2 : 1,
          .padding = 1};
}

Sample transposed(DType dtype, Draw& draw) {
  return {forward_arguments<ConvTransposeOptions>(dtype, draw, "out", output),
          [](Context& ctx, const Views& v) {
            conv_transpose(ctx, v[0], v[1], v[4],
                           options_of<ConvTransposeOptions>(v, Activation::relu()));
          }};
}

Sample with_preactivation(DType dtype, Draw& draw) {
  std::vector<Argument> arguments = forward_arguments<ConvOptions>(dtype, draw, "out", output);
  arguments.push_back({"preactivation", dtype, arguments[4].shape, output});
  return {arguments, [](Context& ctx, const Views& v) {
            auto options = options_of<ConvOptions>(v, Activation::gelu());
            options.preactivation = v[5];
            conv(ctx, v[0], v[1], v[4], options);
          }};
}

/// With an activation the gradients are one plan, and with none they are several.
template <class Options, auto Backward>
Sample gradients(DType dtype, Draw& draw) {
  std::vector<Argument> arguments = forward_arguments<Options>(dtype, draw, "dout", false);
  for (std::size_t at = 0; at < 4; ++at) {
    arguments.push_back({"d" + arguments[at].name, dtype, arguments[at].shape, output});
  }
  const Activation activation = draw.one_in(2) ? Activation::relu() : Activation::identity();
  return {arguments, [activation](Context& ctx, const Views& v) {
            Backward(ctx, v[0], v[1], v[4], {v[5], v[6], v[7], v[8]},
                     options_of<Options>(v, activation));
          }};
}

}  // namespace

std::vector<Operation> conv_training_operations() {
  return {{"conv with a preactivation", with_preactivation},
          {"conv_backward", gradients<ConvOptions, conv_backward>},
          {"conv_transpose", transposed},
          {"conv_transpose_backward", gradients<ConvTransposeOptions, conv_transpose_backward>}};
}

}  // namespace gemmet::test
