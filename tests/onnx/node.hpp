#pragma once

#include <gemmet/gemmet.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/strides.hpp"

namespace gemmet::test {

using Json = nlohmann::json;

/// One test, with its operands on the device.
struct Node {
  Context& ctx;
  std::string op;
  int opset;
  Json attributes;
  std::vector<Tensor> in;
  std::vector<Tensor> out;

  Dims list(const char* name, std::int64_t otherwise) const {
    const auto axes = static_cast<std::size_t>(in[0].rank() - 2);
    return attributes.value(name, std::vector(axes, otherwise));
  }
  /// One that the test leaves out is an empty Tensor.
  std::optional<ConstView> input(std::size_t index) const {
    const bool is_given = index < in.size() && in[index].shape() != Dims{0};
    return is_given ? std::optional<ConstView>{in[index]} : std::nullopt;
  }
  std::optional<View> output(std::size_t index) {
    return index < out.size() ? std::optional<View>{out[index]} : std::nullopt;
  }

  Padding padding(const Dims& window) const {
    const int axes = window.size();
    const std::string automatic = attributes.value("auto_pad", "NOTSET");
    if (!automatic.starts_with("SAME")) {
      const Dims pads =
          attributes.value("pads", std::vector<std::int64_t>(2 * std::size_t{1} * axes));
      return Padding::before_after(detail::part_of(pads, 0, axes),
                                   detail::part_of(pads, axes, 2 * axes));
    }
    Dims less;
    Dims more;
    for (int axis = 0; axis < axes; ++axis) {
      const std::int64_t size = in[0].shape()[axis + 2];
      const std::int64_t stride = list("strides", 1)[axis];
      const std::int64_t total = ((size - 1) / stride * stride) + window[axis] - size;
      less.push_back(total / 2);
      more.push_back(total - (total / 2));
    }
    return automatic == "SAME_UPPER" ? Padding::before_after(less, more)
                                     : Padding::before_after(more, less);
  }
};

void run_batch_norm(Node& node);
void run_group_norm(Node& node);

/// Runs a test of the later set, of transformers' operators.
void run_later(Node& node);
/// What such a test asks for that gemmet does not offer, if anything.
std::string what_later_lacks(const Json& test);
void run_conv_transpose(Node& node);
void run_cross_entropy(Node& node);
void run_resize(Node& node);
std::string what_resize_lacks(const Json& test);

}  // namespace gemmet::test
