#include <gemmet/cross_entropy.hpp>

#include "node.hpp"

namespace gemmet::test {

void run_cross_entropy(Node& node) {
  const std::string reduction = node.attributes.value("reduction", "mean");
  CrossEntropyOptions options{.weight = node.input(2)};
  options.ignore_index = node.attributes.value("ignore_index", options.ignore_index);
  if (reduction == "sum") options.reduction = LossReduction::sum;
  if (reduction == "none") options.reduction = LossReduction::none;
  cross_entropy(node.ctx, node.in[0], node.in[1], node.out[0], options);
  if (const auto log_prob = node.output(1)) log_softmax(node.ctx, node.in[0], *log_prob, {1});
}

}  // namespace gemmet::test
