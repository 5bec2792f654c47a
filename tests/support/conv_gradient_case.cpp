#include "support/conv_gradient_case.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <gemmet/backward/conv.hpp>
#include <list>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/conv_gradients.hpp"
#include "support/candidates.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using detail::count_of;
using Side = View (Array::*)();

ConvTransposeOptions directed(const DirectedConvCase& call, const ConvOptions& options) {
  ConvTransposeOptions result = reference::as_transposed(options);
  result.output_padding = call.output_padding;
  return result;
}

Dims out_shape(const DirectedConvCase& call) {
  const ConvCase& conv = call.conv;
  return call.transposed
             ? conv_transpose_shape(conv.a_shape, conv.b_shape, directed(call, conv.options))
             : conv_shape(conv.a_shape, conv.b_shape, conv.options);
}

Placement writable(Placement placement) {
  placement.repeated = 0;
  return placement;
}

void poison(Array& array) {
  array.edit([](auto) { return std::nan(""); });
}

/// `expect` for an output whose elements have so many addends. A sample serves for long sums.
Output sampled(Array& array, std::int64_t addends, bool is_exact,
               const std::function<reference::Expected(const ConstView&, const Dims&)>& expect) {
  constexpr std::int64_t most_addends = 1 << 16;
  Output output = expecting(
      array, [&, view = array.initial()](const Dims& index) { return expect(view, index); },
      std::max<std::int64_t>(most_addends / std::max<std::int64_t>(addends, 1), 64));
  if (is_exact) expect_no_tolerance(output);
  return output;
}

/// The operands of a forward call. In a backward pass, `out` is dout.
struct Operands {
  Operands(Context& ctx, const DirectedConvCase& given, bool is_backward)
      : call(given),
        shape(out_shape(call)),
        out_dtype(conv().wide_out ? detail::accumulator_of(conv().dtype) : conv().dtype),
        x(ctx, conv().dtype, conv().a_shape, conv().a, 1),
        w(ctx, conv().dtype, conv().b_shape, conv().b, 2),
        out(ctx, out_dtype, shape, conv().out, 3),
        scalars(ctx, detail::accumulator_of(conv().dtype), {2}, {}, 6) {
    if (conv().bias) bias.emplace(ctx, out_dtype, Dims{shape[1]}, conv().bias->placement, 4);
    if (const std::optional<Term>& term = conv().residual) {
      residual.emplace(ctx, out_dtype, term->shape.empty() ? shape : term->shape, term->placement,
                       5);
    }
    if (call.preactivation) preactivation.emplace(ctx, out_dtype, shape, *call.preactivation, 7);
    if (conv().is_exact) {
      const std::int64_t longest =
          std::max({addends(shape), addends(conv().a_shape), is_backward ? pixels() : 1});
      const double most = detail::largest_exact_input(conv().dtype, static_cast<double>(longest));
      for (Array* array : inputs()) {
        const bool is_factor = array == &x || array == &w || array == &out;
        if (array != nullptr) array->make_integers(is_factor ? most : detail::largest_exact_term);
      }
    }
    if (conv().edit) conv().edit(x.initial(), w.initial());
    write(scalars.initial(), {0}, conv().options.alpha.value());
    write(scalars.initial(), {1}, conv().options.beta.value());
  }

  const ConvCase& conv() const { return call.conv; }
  /// Of one element of an image of this shape, at most.
  std::int64_t addends(const Dims& image) const {
    return count_of(conv().b_shape) / std::max<std::int64_t>(image[1], 1);
  }
  std::int64_t pixels() const { return count_of(detail::without(shape, 1)); }

  std::vector<Array*> inputs() {
    const auto address = [](std::optional<Array>& array) { return array ? &*array : nullptr; };
    return {&x, &w, &out, &scalars, address(bias), address(residual), address(preactivation)};
  }

  ConvOptions options(Side side) {
    ConvOptions result = conv().options;
    if (bias) result.bias = (*bias.*side)();
    if (residual) result.residual = (*residual.*side)();
    if (conv().residual_is_out) result.residual = (out.*side)();
    if (preactivation) result.preactivation = (*preactivation.*side)();
    if (conv().device_scalars) {
      result.alpha = (scalars.*side)().slice(0, 0, 1);
      result.beta = (scalars.*side)().slice(0, 1, 2);
    }
    return result;
  }

  std::string text() const {
    const ConvOptions& given = conv().options;
    return fmt::format(
        "{} mode {} stride {} padding {} {}{} output padding {} dilation {} groups {}\n  {} alpha "
        "{} beta {}{} precision {}{}",
        call.transposed ? "conv_transpose" : "conv", static_cast<int>(given.mode),
        to_string(given.stride), to_string(given.padding.before()),
        to_string(given.padding.after()), given.padding.is_same() ? " same" : "",
        to_string(call.output_padding), to_string(given.dilation), given.groups,
        to_string(given.activation.kind()), given.alpha.value().real(), given.beta.value().real(),
        conv().device_scalars ? " on the device" : "", static_cast<int>(given.precision),
        conv().residual_is_out ? " residual is out" : "");
  }

  const DirectedConvCase& call;
  Dims shape;
  DType out_dtype;
  Array x;
  Array w;
  Array out;
  Array scalars;
  std::optional<Array> bias;
  std::optional<Array> residual;
  std::optional<Array> preactivation;
};

}  // namespace

std::set<std::string> conform(Context& ctx, const DirectedConvCase& call) {
  Operands all{ctx, call, false};
  SCOPED_TRACE(all.text());
  if (call.conv.options.beta.value() == 0.0 && !call.conv.residual_is_out) poison(all.out);
  std::vector<Output> outputs;
  const auto expect = [&](Array& array, const ConvOptions& options) {
    const ConvTransposeOptions transposed = directed(call, options);
    outputs.push_back(
        sampled(array, all.addends(all.shape), call.conv.is_exact,
                [&, x = all.x.initial(), w = all.w.initial(), out = all.out.initial()](
                    const ConstView& /*own*/, const Dims& index) {
                  return call.transposed ? reference::conv_transpose(x, w, out, transposed, index)
                                         : reference::conv(x, w, out, options, index);
                }));
  };
  ConvOptions on_host = all.options(&Array::initial);
  expect(all.out, on_host);
  if (all.preactivation) {
    poison(*all.preactivation);
    on_host.activation = {};
    expect(*all.preactivation, on_host);
  }
  return verify_every_way(ctx, all.inputs(), outputs, [&] {
    const ConvOptions options = all.options(&Array::on_device);
    const ConstView x = all.x.on_device();
    const ConstView w = all.w.on_device();
    if (!call.transposed) return conv(ctx, x, w, all.out.on_device(), options);
    conv_transpose(ctx, x, w, all.out.on_device(), directed(call, options));
  });
}

GradientCandidates conform(Context& ctx, const ConvGradientCase& call) {
  using reference::ConvBackward;
  const DirectedConvCase& forward = call.forward;
  const ConvCase& conv = forward.conv;
  Operands all{ctx, forward, true};
  SCOPED_TRACE(all.text() + (call.accumulate ? " accumulate" : ""));
  if (call.edit_dout) call.edit_dout(all.out.initial());
  const auto of_parameter = [&](DType dtype) {
    return call.wide_parameters ? detail::accumulator_of(dtype) : dtype;
  };
  const ConvBackward reference{all.x.initial(),    all.w.initial(),
                               all.out.initial(),  directed(forward, all.options(&Array::initial)),
                               forward.transposed, call.accumulate};

  std::list<Array> arrays;
  std::vector<Output> outputs;
  const auto add = [&](DType dtype, const Dims& shape, const Placement& placement, bool accumulates,
                       std::int64_t addends, auto expect) {
    Array& array = arrays.emplace_back(ctx, dtype, shape, writable(placement), 8);
    if (conv.is_exact) array.make_integers(detail::largest_exact_term);
    if (!accumulates) poison(array);
    outputs.push_back(sampled(array, addends, conv.is_exact, std::bind_front(expect, &reference)));
    return array.on_device();
  };
  ConvGradients gradients{.accumulate = call.accumulate};
  gradients.dx = add(conv.dtype, conv.a_shape, call.dx.value_or(conv.a), false,
                     all.addends(conv.a_shape), &ConvBackward::dx);
  gradients.dw = add(of_parameter(conv.dtype), conv.b_shape, call.dw.value_or(conv.b),
                     call.accumulate, all.pixels(), &ConvBackward::dw);
  if (all.bias) {
    gradients.dbias = add(of_parameter(all.out_dtype), {all.shape[1]}, conv.bias->placement,
                          call.accumulate, all.pixels(), &ConvBackward::dbias);
  }
  if (all.residual) {
    gradients.dresidual = add(all.out_dtype, all.residual->initial().shape(),
                              conv.residual->placement, false, 1, &ConvBackward::dresidual);
  }

  const auto run = [&](const ConvGradients& wanted) {
    const ConvOptions options = all.options(&Array::on_device);
    const ConstView x = all.x.on_device();
    const ConstView w = all.w.on_device();
    const ConstView dout = all.out.on_device();
    if (!forward.transposed) return conv_backward(ctx, x, w, dout, wanted, options);
    conv_transpose_backward(ctx, x, w, dout, wanted, directed(forward, options));
  };
  const auto verify_only = [&](const ConvGradients& wanted, const std::vector<Output>& own) {
    return verify_every_way(ctx, all.inputs(), own, [&] { run(wanted); });
  };
  GradientCandidates ran{
      verify_only({.dx = gradients.dx}, {outputs[0]}),
      verify_only({.dw = gradients.dw, .accumulate = call.accumulate}, {outputs[1]})};
  verify(outputs, "all the gradients", [&] { run(gradients); });
  return ran;
}

DirectedConvCase draw_transposed(Draw& draw, const ConvCase& conv) {
  DirectedConvCase call{conv, true, {}};
  ConvOptions& options = call.conv.options;
  call.conv.a_shape = conv_shape(conv.a_shape, conv.b_shape, conv.options);
  for (int dim = 2; dim < conv.a_shape.size(); ++dim) {
    const auto at = [&](const Dims& values) { return values[values.size() == 1 ? 0 : dim - 2]; };
    const std::int64_t stride = at(options.stride);
    const std::int64_t padded = conv.a_shape[dim] + at(options.padding.before()) +
                                at(options.padding.after()) - 1 -
                                ((conv.b_shape[dim] - 1) * at(options.dilation));
    const std::int64_t least = options.padding.is_same() ? 0 : padded % stride;
    call.output_padding.push_back(draw.between(least, std::max(stride, at(options.dilation)) - 1));
  }
  const Dims shape = out_shape(call);
  if (std::optional<Term>& residual = call.conv.residual) {
    for (int dim = -residual->shape.size(); dim < 0; ++dim) {
      if (residual->shape[dim] > 1) residual->shape[dim] = shape[dim];
    }
  }
  return call;
}

ConvGradientCase draw_gradients(Draw& draw, const ConvCase& conv) {
  ConvGradientCase call{draw.one_in(5) ? draw_transposed(draw, conv) : DirectedConvCase{conv}};
  ConvCase& own = call.forward.conv;
  const int rank = own.a_shape.size();
  // Kernels see only calls with no activation, and a dout of x's dtype.
  if (!draw.one_in(3)) own.options.activation = {};
  own.wide_out = own.wide_out && draw.one_in(2);
  own.residual_is_out = false;
  if (own.device_scalars || own.options.beta.value() != 0.0 || draw.one_in(2)) {
    call.forward.preactivation = draw.placement(rank, own.out, false);
  }
  if (draw.one_in(4)) call.dx = draw.placement(rank, own.a, false);
  if (draw.one_in(4)) call.dw = draw.placement(rank, own.b, false);
  call.wide_parameters = draw.one_in(3);
  call.accumulate = draw.one_in(3);
  return call;
}

void make_exact(ConvCase& call) {
  call.is_exact = true;
  if (call.options.activation.kind() > ActivationKind::relu) call.options.activation = {};
}

}  // namespace gemmet::test
