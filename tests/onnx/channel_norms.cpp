// ONNX's BatchNormalization, in both modes, and GroupNormalization.

#include <gemmet/channel_norm.hpp>

#include "node.hpp"

namespace gemmet::test {

void run_batch_norm(Node& node) {
  Context& ctx = node.ctx;
  const std::vector<Tensor>& in = node.in;
  const double epsilon = node.attributes.value("epsilon", 1e-5);
  if (node.attributes.value("training_mode", 0) == 0) {
    return batch_norm(ctx, in[0], in[3], in[4], node.out[0], {in[1], in[2], epsilon});
  }
  // ONNX's momentum is the old value's share, and it blends in the biased variance. So the running
  // variance is kept on the scale of the unbiased one.
  const std::int64_t values = detail::count_of(in[0].shape()) / in[0].shape()[1];
  const auto count = static_cast<double>(values);
  copy(ctx, in[3], node.out[1]);
  multiply(ctx, in[4], count / (count - 1), node.out[2]);
  batch_norm_training(ctx, in[0], node.out[0],
                      {.scale = in[1],
                       .bias = in[2],
                       .epsilon = epsilon,
                       .running_mean = node.out[1],
                       .running_variance = node.out[2],
                       .momentum = 1 - node.attributes.value("momentum", 0.9)});
  multiply(ctx, node.out[2], (count - 1) / count, node.out[2]);
}

void run_group_norm(Node& node) {
  group_norm(node.ctx, node.in[0], node.attributes.at("num_groups"), node.out[0],
             {node.in[1], node.in[2], node.attributes.value("epsilon", 1e-5)});
}

}  // namespace gemmet::test
