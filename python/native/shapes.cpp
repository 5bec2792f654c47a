// The functions that give an output's shape. They take shapes, and touch no array or device.

#include <gemmet/conv_transpose.hpp>
#include <gemmet/resize.hpp>

#include "entries.hpp"

namespace gemmet::python {
namespace {

nb::object matmul_shape(Given a, Given b) {
  const Dims left = shape_in(a, "a");
  return tuple_of(gemmet::matmul_shape(left, shape_in(b, "b")));
}

nb::object conv_shape(Given x, Given w, Given stride, Given padding, Given dilation, Given groups) {
  const Dims image = shape_in(x, "x");
  const Dims filter = shape_in(w, "w");
  return tuple_of(gemmet::conv_shape(image, filter,
                                     {.stride = sizes_of(stride, "stride"),
                                      .padding = padding_of(padding),
                                      .dilation = sizes_of(dilation, "dilation"),
                                      .groups = integer_of(groups, "groups")}));
}

nb::object conv_transpose_shape(Given x, Given w, Given stride, Given padding, Given output_padding,
                                Given dilation, Given groups) {
  const Dims image = shape_in(x, "x");
  const Dims filter = shape_in(w, "w");
  return tuple_of(
      gemmet::conv_transpose_shape(image, filter,
                                   {.stride = sizes_of(stride, "stride"),
                                    .padding = padding_of(padding),
                                    .output_padding = sizes_of(output_padding, "output_padding"),
                                    .dilation = sizes_of(dilation, "dilation"),
                                    .groups = integer_of(groups, "groups")}));
}

nb::object resize_shape(Given x, Given size) {
  const Dims image = shape_in(x, "x");
  return tuple_of(gemmet::resize_shape(image, sizes_of(size, "size")));
}

nb::object cross_entropy_shape(Given logits, Given reduction) {
  const Dims shape = shape_in(logits, "logits");
  return tuple_of(gemmet::cross_entropy_shape(shape, {.reduction = loss_reduction_of(reduction)}));
}

nb::object max_pool_shape(Given x, Given window, Given stride, Given padding, Given dilation,
                          Given ceil_mode) {
  const Dims image = shape_in(x, "x");
  const Dims taps = sizes_of(window, "window");
  return tuple_of(gemmet::max_pool_shape(image, taps,
                                         {.stride = pool_stride_of(stride),
                                          .padding = padding_of(padding),
                                          .dilation = sizes_of(dilation, "dilation"),
                                          .ceil_mode = flag_of(ceil_mode, "ceil_mode")}));
}

nb::object avg_pool_shape(Given x, Given window, Given stride, Given padding, Given ceil_mode) {
  const Dims image = shape_in(x, "x");
  const Dims taps = sizes_of(window, "window");
  return tuple_of(gemmet::avg_pool_shape(image, taps,
                                         {.stride = pool_stride_of(stride),
                                          .padding = padding_of(padding),
                                          .ceil_mode = flag_of(ceil_mode, "ceil_mode")}));
}

nb::object global_pool_shape(Given x) {
  return tuple_of(gemmet::global_pool_shape(shape_in(x, "x")));
}

nb::object statistics_shape(Given x, Given axis) {
  const Dims shape = shape_in(x, "x");
  return tuple_of(gemmet::statistics_shape(shape, axis_of(axis)));
}

nb::object packed_channels_shape(Given x, Given width) {
  const Dims shape = shape_in(x, "x");
  return tuple_of(gemmet::packed_channels_shape(shape, integer_of(width, "width")));
}

}  // namespace

void define_shapes(nb::module_& module) {
  define(module, "matmul_shape", matmul_shape);
  define(module, "conv_shape", conv_shape);
  define(module, "conv_transpose_shape", conv_transpose_shape);
  define(module, "resize_shape", resize_shape);
  define(module, "cross_entropy_shape", cross_entropy_shape);
  define(module, "max_pool_shape", max_pool_shape);
  define(module, "avg_pool_shape", avg_pool_shape);
  define(module, "global_pool_shape", global_pool_shape);
  define(module, "statistics_shape", statistics_shape);
  define(module, "packed_channels_shape", packed_channels_shape);
}

}  // namespace gemmet::python
