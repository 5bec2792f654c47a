#include <gemmet/backward/reduction.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

ReduceOptions reduce_options(Given axis, Given keepdims) {
  ReduceOptions options;
  if (!axis.is_none()) options.axes = sizes_of(axis, "axis");
  options.keepdims = flag_of(keepdims, "keepdims");
  return options;
}

template <decltype(&sum) Reduce, auto Backward>
nb::object over_axes(Call& call, Given x, Given axis, Given keepdims, Given out) {
  const ConstView input = call.input(x, "x");
  const ReduceOptions options = reduce_options(axis, keepdims);
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    if constexpr (std::is_same_v<decltype(Backward), decltype(&sum_backward)>) {
      return call.run([&](Context& ctx) { Backward(ctx, dout, dx, options); });
    } else {
      const ConstView extremes = call.input(out, "out");
      return call.run([&](Context& ctx) { Backward(ctx, input, extremes, dout, dx, options); });
    }
  }
  // NumPy and PyTorch widen a sum of integers too.
  const bool widens = Reduce == sum && input.dtype() == DType::i32;
  const View result = call.result(out, [&] { return reduced_shape(input.shape(), options); },
                                  {.dtype = widens ? "int64" : nullptr, .keeps_format = false});
  return call.run([&](Context& ctx) { Reduce(ctx, input, result, options); });
}

nb::object run_argmax(Call& call, Given x, Given axis, Given keepdims, Given out) {
  const ConstView input = call.input(x, "x");
  ArgmaxOptions options;
  if (!axis.is_none()) options.axis = axis_of(axis);
  options.keepdims = flag_of(keepdims, "keepdims");
  const View result =
      call.result(out, [&] { return reduced_shape(input.shape(), reduce_options(axis, keepdims)); },
                  {.dtype = "int64", .keeps_format = false});
  return call.run([&](Context& ctx) { argmax(ctx, input, result, options); });
}

nb::object run_top_k(Call& call, Given x, Given k, Given given_values, Given given_indices) {
  const ConstView input = call.input(x, "x");
  if (call.is_backward()) {
    const ConstView indices = call.input(given_indices, "indices");
    const ConstView dout = call.dout("dvalues");
    const View dx = call.dx();
    return call.run([&](Context& ctx) { top_k_backward(ctx, indices, dout, dx); });
  }
  const Dims shape = top_k_shape(input.shape(), integer_of(k, "k"));
  const auto shape_of = [&] { return shape; };
  const View values = call.made_output(given_values, "values", shape_of, {.keeps_format = false});
  const Array& values_array = call.last();
  const View indices = call.made_output(given_indices, "indices", shape_of,
                                        {.dtype = "int64", .keeps_format = false});
  if (values.shape() != shape) {
    refuse("values",
           "has shape " + to_string(values.shape()) + ", but x and k give " + to_string(shape));
  }
  call.run([&](Context& ctx) { top_k(ctx, input, values, indices); });
  return nb::make_tuple(values_array.owner, call.last().owner);
}

nb::object reduced_tuple(Given x, Given axis, Given keepdims) {
  const Dims shape = shape_in(x, "x");
  return tuple_of(reduced_shape(shape, reduce_options(axis, keepdims)));
}

nb::object top_k_tuple(Given x, Given k) {
  const Dims shape = shape_in(x, "x");
  return tuple_of(top_k_shape(shape, integer_of(k, "k")));
}

}  // namespace

void define_reductions(nb::module_& module) {
  define(module, "sum", over_axes<sum, sum_backward>, Role::differentiable);
  define(module, "mean", over_axes<mean, mean_backward>, Role::differentiable);
  define(module, "amax", over_axes<amax, amax_backward>, Role::differentiable);
  define(module, "amin", over_axes<amin, amin_backward>, Role::differentiable);
  define(module, "argmax", run_argmax);
  define(module, "top_k", run_top_k, Role::differentiable);
  define(module, "reduced_shape", reduced_tuple);
  define(module, "top_k_shape", top_k_tuple);
}

}  // namespace gemmet::python
