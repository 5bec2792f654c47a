#include <gemmet/backward/pool.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

nb::object run_max_pool(Call& call, Given x, Given window, Given out, Given stride, Given padding,
                        Given dilation, Given ceil_mode, Given indices, Given taps) {
  const ConstView image = call.input(x, "x");
  const Dims sizes = sizes_of(window, "window");
  MaxPoolOptions options{pool_stride_of(stride), padding_of(padding),
                         sizes_of(dilation, "dilation"), flag_of(ceil_mode, "ceil_mode")};
  const auto shape_of = [&] { return max_pool_shape(image.shape(), sizes, options); };
  options.indices = call.side_output(indices, "indices", shape_of, {.dtype = "int64"});
  options.taps = call.side_output(taps, "taps", shape_of, {.dtype = "uint8"});
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { max_pool_backward(ctx, image, sizes, dout, dx, options); });
  }
  const View result = call.result(out, shape_of);
  return call.run([&](Context& ctx) { max_pool(ctx, image, sizes, result, options); });
}

nb::object run_avg_pool(Call& call, Given x, Given window, Given out, Given stride, Given padding,
                        Given ceil_mode, Given count_padding) {
  const ConstView image = call.input(x, "x");
  const Dims sizes = sizes_of(window, "window");
  const AvgPoolOptions options{pool_stride_of(stride), padding_of(padding),
                               flag_of(ceil_mode, "ceil_mode"),
                               flag_of(count_padding, "count_padding")};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { avg_pool_backward(ctx, sizes, dout, dx, options); });
  }
  const View result =
      call.result(out, [&] { return avg_pool_shape(image.shape(), sizes, options); });
  return call.run([&](Context& ctx) { avg_pool(ctx, image, sizes, result, options); });
}

nb::object run_global_max_pool(Call& call, Given x, Given out, Given indices) {
  const ConstView image = call.input(x, "x");
  const auto shape_of = [&] { return global_pool_shape(image.shape()); };
  const GlobalMaxPoolOptions options{
      call.side_output(indices, "indices", shape_of, {.dtype = "int64"})};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { global_max_pool_backward(ctx, image, dout, dx, options); });
  }
  const View result = call.result(out, shape_of);
  return call.run([&](Context& ctx) { global_max_pool(ctx, image, result, options); });
}

nb::object run_global_avg_pool(Call& call, Given x, Given out) {
  const ConstView image = call.input(x, "x");
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { global_avg_pool_backward(ctx, dout, dx); });
  }
  const View result = call.result(out, [&] { return global_pool_shape(image.shape()); });
  return call.run([&](Context& ctx) { global_avg_pool(ctx, image, result); });
}

nb::object run_resize(Call& call, Given x, Given size, Given out, Given mode, Given align_corners) {
  const ConstView image = call.input(x, "x");
  const ResizeOptions options{choice_of<ResizeMode>(mode, "mode", {"nearest", "linear"}),
                              flag_of(align_corners, "align_corners")};
  if (call.is_backward()) {
    const ConstView dout = call.dout();
    const View dx = call.dx();
    return call.run([&](Context& ctx) { resize_backward(ctx, dout, dx, options); });
  }
  const Dims shape = resize_shape(image.shape(), sizes_of(size, "size"));
  const View result = call.result(out, [&] { return shape; });
  if (result.shape() != shape) {
    refuse("out",
           "has shape " + to_string(result.shape()) + ", but x and size give " + to_string(shape));
  }
  return call.run([&](Context& ctx) { resize(ctx, image, result, options); });
}

}  // namespace

void define_pooling(nb::module_& module) {
  define(module, "max_pool", run_max_pool, Role::differentiable);
  define(module, "avg_pool", run_avg_pool, Role::differentiable);
  define(module, "global_max_pool", run_global_max_pool, Role::differentiable);
  define(module, "global_avg_pool", run_global_avg_pool, Role::differentiable);
  define(module, "resize", run_resize, Role::differentiable);
}

}  // namespace gemmet::python
