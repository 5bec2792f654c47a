#include <gemmet/reduction.hpp>

#include "call.hpp"

namespace gemmet::python {
namespace {

ReduceOptions reduce_options(Given axis, Given keepdims) {
  ReduceOptions options;
  if (!axis.is_none()) options.axes = sizes_of(axis, "axis");
  options.keepdims = flag_of(keepdims, "keepdims");
  return options;
}

template <decltype(&sum) Reduce>
nb::object over_axes(Given x, Given axis, Given keepdims, Given out) {
  Call call;
  const ConstView input = call.input(x, "x");
  const ReduceOptions options = reduce_options(axis, keepdims);
  // NumPy and PyTorch widen a sum of integers too.
  const bool widens = Reduce == sum && input.dtype() == DType::i32;
  const View result = call.result(out, [&] { return reduced_shape(input.shape(), options); },
                                  {.dtype = widens ? "int64" : nullptr, .keeps_format = false});
  return call.run([&](Context& ctx) { Reduce(ctx, input, result, options); });
}

nb::object run_argmax(Given x, Given axis, Given keepdims, Given out) {
  Call call;
  const ConstView input = call.input(x, "x");
  ArgmaxOptions options;
  if (!axis.is_none()) options.axis = axis_of(axis);
  options.keepdims = flag_of(keepdims, "keepdims");
  const View result =
      call.result(out, [&] { return reduced_shape(input.shape(), reduce_options(axis, keepdims)); },
                  {.dtype = "int64", .keeps_format = false});
  return call.run([&](Context& ctx) { argmax(ctx, input, result, options); });
}

nb::tuple values_and_indices(Given x, const Dims& shape, Given out) {
  if (out.is_none()) {
    const Array like = read_array(framework_for(x, "x"), x, "x", false);
    return nb::make_tuple(empty_array(like, shape, nullptr, std::nullopt),
                          empty_array(like, shape, "int64", std::nullopt));
  }
  if (!(PyTuple_Check(out.ptr()) || PyList_Check(out.ptr())) || nb::len(out) != 2) {
    refuse("out", "must be a pair of arrays, for the values and the indices");
  }
  return nb::borrow<nb::tuple>(checked(PySequence_Tuple(out.ptr())));
}

nb::object run_top_k(Given x, Given k, Given out) {
  Call call;
  const ConstView input = call.input(x, "x");
  const Dims shape = top_k_shape(input.shape(), integer_of(k, "k"));
  nb::tuple pair = values_and_indices(x, shape, out);
  const View values = call.output(pair[0], "values");
  const View indices = call.output(pair[1], "indices");
  if (values.shape() != shape) {
    refuse("values",
           "has shape " + to_string(values.shape()) + ", but x and k give " + to_string(shape));
  }
  call.run([&](Context& ctx) { top_k(ctx, input, values, indices); });
  return pair;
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
  define(module, "sum", over_axes<sum>);
  define(module, "mean", over_axes<mean>);
  define(module, "amax", over_axes<amax>);
  define(module, "amin", over_axes<amin>);
  define(module, "argmax", run_argmax);
  define(module, "top_k", run_top_k);
  define(module, "reduced_shape", reduced_tuple);
  define(module, "top_k_shape", top_k_tuple);
}

}  // namespace gemmet::python
