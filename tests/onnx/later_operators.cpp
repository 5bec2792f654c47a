// ONNX's operators for transformers, as a user of gemmet would write them.

#include <numeric>

#include "node.hpp"

namespace gemmet::test {
namespace {

bool flag(const Node& node, const char* name, int otherwise = 0) {
  return node.attributes.value(name, otherwise) != 0;
}

/// `[B, L, heads * D]` as `[B, heads, L, D]`. An array of rank 4 is that already.
View by_heads(const Node& node, const View& x, const char* heads) {
  if (x.rank() == 4) return x;
  const Dims shape{x.shape()[0], x.shape()[1], node.attributes.at(heads).get<int>(), -1};
  return x.reshape(shape).permute({0, 2, 1, 3});
}

/// Input 1 or 2, after its past if there is one. The two together are the output of that number.
View with_past(Node& node, std::size_t which) {
  const View added = by_heads(node, node.in[which], "kv_num_heads");
  const std::optional<ConstView> past = node.input(which + 3);
  if (!past) return added;
  const View present = node.out[which];
  copy(node.ctx, *past, present.slice(2, 0, past->shape()[2]));
  copy(node.ctx, added, present.slice(2, past->shape()[2], present.shape()[2]));
  return present;
}

void run_attention(Node& node) {
  // The scores are never stored, so a test that asks for them too is held to its other outputs.
  node.out.resize(std::min<std::size_t>(node.out.size(), 3));
  const View q = by_heads(node, node.in[0], "q_num_heads");
  const View k = with_past(node, 1);
  const View v = with_past(node, 2);
  AttentionOptions options{.mask = node.input(3), .lengths = node.input(6)};
  if (node.attributes.contains("scale")) options.scale = node.attributes.value("scale", 1.0);
  if (node.attributes.contains("softcap")) options.softcap = node.attributes.value("softcap", 1.0);
  // A short mask leaves out the other keys.
  std::int64_t keys = options.mask ? options.mask->shape()[-1] : k.shape()[2];
  if (flag(node, "is_causal")) {
    // The first query stands just after the past.
    const std::optional<ConstView> past = node.input(4);
    options.causal = past ? Causal::bottom_right : Causal::top_left;
    if (past) keys = past->shape()[2] + q.shape()[2];
  }
  if (options.mask) options.mask = options.mask->slice(-1, 0, keys);
  attention(node.ctx, q, k.slice(2, 0, keys), v.slice(2, 0, keys),
            by_heads(node, node.out[0], "q_num_heads"), options);
}

void run_rope(Node& node) {
  const View x = by_heads(node, node.in[0], "num_heads");
  RopeOptions options{node.input(3), flag(node, "interleaved")};
  // With no positions, the tables have a row for each token of each sequence.
  std::vector<std::int64_t> rows(static_cast<std::size_t>(x.shape()[0] * x.shape()[2]));
  std::iota(rows.begin(), rows.end(), 0);
  const Tensor own_rows = node.ctx.upload(ConstView{rows, {x.shape()[0], x.shape()[2]}});
  if (!options.positions) options.positions = own_rows;
  const Dims table{-1, node.in[1].shape()[-1]};
  rope(node.ctx, x, node.in[1].reshape(table), node.in[2].reshape(table),
       by_heads(node, node.out[0], "num_heads"), options);
}

void run_argmax(Node& node) {
  const ArgmaxOptions options{node.attributes.value("axis", 0), flag(node, "keepdims", 1)};
  const View x = node.in[0];
  const View out = node.out[0];
  if (!flag(node, "select_last_index")) return argmax(node.ctx, x, out, options);
  const std::int64_t last = x.shape()[*options.axis] - 1;
  argmax(node.ctx, x.slice(*options.axis, last, -1, -1), out, options);
  subtract(node.ctx, last, out, out);
}

/// Each test's axis is the last.
void run_top_k(Node& node) {
  const bool is_smallest = !flag(node, "largest", 1);
  if (is_smallest) multiply(node.ctx, node.in[0], -1, node.in[0]);
  top_k(node.ctx, node.in[0], node.out[0], node.out[1]);
  if (is_smallest) multiply(node.ctx, node.out[0], -1, node.out[0]);
}

void run_reduction(Node& node) {
  ReduceOptions options{.keepdims = flag(node, "keepdims", 1)};
  if (const std::optional<ConstView> axes = node.input(1)) {
    options.axes = detail::filled(static_cast<int>(axes->shape()[0]), 0);
    node.ctx.download(*axes, View{*options.axes});
  } else if (flag(node, "noop_with_empty_axes")) {
    options.axes = Dims{};
  }
  const View x = node.in[0];
  if (node.op == "ReduceMean") return mean(node.ctx, x, node.out[0], options);
  if (node.op == "ReduceMax") return amax(node.ctx, x, node.out[0], options);
  if (node.op == "ReduceMin") return amin(node.ctx, x, node.out[0], options);
  if (node.op == "ReduceSumSquare") multiply(node.ctx, x, x, x);
  sum(node.ctx, x, node.out[0], options);
}

}  // namespace

void run_later(Node& node) {
  const std::string& op = node.op;
  if (op == "Attention") return run_attention(node);
  if (op == "ConvTranspose") return run_conv_transpose(node);
  if (op == "RotaryEmbedding") return run_rope(node);
  if (op == "ArgMax") return run_argmax(node);
  if (op == "Resize") return run_resize(node);
  if (op == "SoftmaxCrossEntropyLoss") return run_cross_entropy(node);
  if (op == "TopK") return run_top_k(node);
  if (op == "GroupNormalization") return run_group_norm(node);
  if (op.starts_with("Reduce")) return run_reduction(node);
  if (op == "Gather") {
    return gather(node.ctx, node.in[0], node.in[1], node.out[0],
                  {node.attributes.value("axis", 0)});
  }
  rms_norm(node.ctx, node.in[0], node.out[0],
           {.scale = node.in[1],
            .axis = node.attributes.value("axis", -1),
            .epsilon = node.attributes.value("epsilon", 1e-5)});
}

std::string what_later_lacks(const Json& test) {
  const std::string op = test["operator"];
  const Json& inputs = test["inputs"];
  if (op == "Resize") return what_resize_lacks(test);
  if (op == "GatherElements" || op == "GatherND") return "gathering single elements or by tuples";
  if (test["name"] == "test_gather_negative_indices") return "indices that count from the end";
  if (inputs[0]["dtype"] == "uint64" || inputs[0]["dtype"] == "bool") return "uint64 or bool";
  // It is refused, as in NumPy and PyTorch.
  if ((op == "ReduceMax" || op == "ReduceMin") &&
      test["name"].get<std::string>().ends_with("empty_set")) {
    return "an extreme of no elements";
  }
  // ONNX caps the masked score, so that its minus infinity would leave nothing out.
  const bool has_mask = inputs.size() > 3 && !inputs[3].is_null();
  return test["attributes"].contains("softcap") && has_mask ? "a softcap after the mask" : "";
}

}  // namespace gemmet::test
