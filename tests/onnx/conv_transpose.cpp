#include <gemmet/conv_transpose.hpp>

#include "node.hpp"

namespace gemmet::test {

void run_conv_transpose(Node& node) {
  const Dims window = detail::part_of(node.in[1].shape(), 2, node.in[1].rank());
  const bool is_same = node.attributes.value("auto_pad", "NOTSET") == "SAME_UPPER";
  ConvTransposeOptions options{.bias = node.input(2),
                               .stride = node.list("strides", 1),
                               .padding = is_same ? Padding::same() : node.padding(window),
                               .output_padding = node.list("output_padding", 0),
                               .dilation = node.list("dilations", 1),
                               .groups = node.attributes.value("group", 1)};
  if (node.attributes.contains("output_shape")) {
    // These tests' shapes are larger than the taps reach.
    const Dims reached = conv_transpose_shape(node.in[0].shape(), node.in[1].shape(), options);
    for (int axis = 0; axis < options.output_padding.size(); ++axis) {
      options.output_padding[axis] += node.list("output_shape", 0)[axis] - reached[axis + 2];
    }
  }
  conv_transpose(node.ctx, node.in[0], node.in[1], node.out[0], options);
}

}  // namespace gemmet::test
