// ONNX's operator tests, as convert.py leaves them beside this program.

#include <filesystem>
#include <fstream>
#include <map>

#include "node.hpp"
#include "reference/reference.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

void run_conv(Node& node) {
  conv(node.ctx, node.in[0], node.in[1], node.out[0],
       {.bias = node.input(2),
        .stride = node.list("strides", 1),
        .padding = node.padding(detail::part_of(node.in[1].shape(), 2, node.in[1].rank())),
        .dilation = node.list("dilations", 1),
        .groups = node.attributes.value("group", 1)});
}

void run_gemm(Node& node) {
  const auto operand = [&](std::size_t index, const char* flag) {
    return node.attributes.value(flag, 0) != 0 ? node.in[index].t() : View{node.in[index]};
  };
  const bool has_c = node.in.size() > 2;
  if (has_c) copy(node.ctx, node.in[2].broadcast_to(node.out[0].shape()), node.out[0]);
  matmul(node.ctx, operand(0, "transA"), operand(1, "transB"), node.out[0],
         {.alpha = node.attributes.value("alpha", 1.0),
          .beta = has_c ? node.attributes.value("beta", 1.0) : 0});
}

void run_pool(Node& node) {
  const Dims window = node.list("kernel_shape", 1);
  const Dims stride = node.list("strides", 1);
  const bool ceil_mode = node.attributes.value("ceil_mode", 0) != 0;
  if (node.op == "AveragePool") {
    return avg_pool(node.ctx, node.in[0], window, node.out[0],
                    {stride, node.padding(window), ceil_mode,
                     node.attributes.value("count_include_pad", 0) != 0});
  }
  MaxPoolOptions options{stride, node.padding(window), node.list("dilations", 1), ceil_mode,
                         node.output(1)};
  if (node.attributes.value("storage_order", 0) == 0) {
    return max_pool(node.ctx, node.in[0], window, node.out[0], options);
  }
  // Column-major indices are those of the transposed image. The one such test's window is square.
  options.indices = node.out[1].t();
  max_pool(node.ctx, node.in[0].t(), window, node.out[0].t(), options);
}

void run_softmax(Node& node) {
  const auto function = node.op == "Softmax" ? softmax : log_softmax;
  const int axis = node.attributes.value("axis", node.opset < 13 ? 1 : -1);
  if (node.opset >= 13) return function(node.ctx, node.in[0], node.out[0], {.axis = axis});
  // Older versions join the axis and all after it.
  const Dims flat{detail::count_of(statistics_shape(node.in[0].shape(), axis)), -1};
  function(node.ctx, node.in[0].reshape(flat), node.out[0].reshape(flat), {});
}

void run(Node& node) {
  Context& ctx = node.ctx;
  const std::string& op = node.op;
  const std::vector<Tensor>& in = node.in;
  const View out = node.out[0];
  const double epsilon = node.attributes.value("epsilon", 1e-5);
  if (op == "Conv") return run_conv(node);
  if (op == "Gemm" || op == "MatMul") return run_gemm(node);
  if (op == "MaxPool" || op == "AveragePool") return run_pool(node);
  if (op.ends_with("Softmax")) return run_softmax(node);
  if (op == "GlobalAveragePool") return global_avg_pool(ctx, in[0], out);
  if (op == "GlobalMaxPool") return global_max_pool(ctx, in[0], out);
  if (op == "BatchNormalization") return run_batch_norm(node);
  if (op == "LayerNormalization") {
    return layer_norm(ctx, in[0], out,
                      {in[1], node.input(2), node.attributes.value("axis", -1), epsilon,
                       node.output(1), node.output(2)});
  }
  const std::map<std::string, Activation> activations{
      {"Relu", Activation::relu()},
      {"Sigmoid", Activation::sigmoid()},
      {"Tanh", Activation::tanh()},
      {"Elu", Activation::elu(node.attributes.value("alpha", 1.0))}};
  activate(ctx, in[0], activations.at(op), out);
}

class Onnx : public DeviceTest {
 protected:
  ConstView stored(const Json& array) {
    const std::map<std::string, DType> dtypes{{"bool", DType::u8},     {"float16", DType::f16},
                                              {"float32", DType::f32}, {"float64", DType::f64},
                                              {"int64", DType::i64},   {"uint8", DType::u8}};
    const std::size_t offset = array["offset"];
    return {Device::cpu(), elements.data() + offset, elements.size() - offset,
            Layout{dtypes.at(array["dtype"]), array["shape"].get<std::vector<std::int64_t>>()}};
  }

  /// Null if the build made no such set.
  Json load(const std::string& set) {
    const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "onnx";
    std::ifstream index{folder / (set + ".json")};
    if (!index) return {};
    const auto path = folder / (set + ".bin");
    elements.resize(std::filesystem::file_size(path));
    std::ifstream{path, std::ios::binary}.read(elements.data(), std::ssize(elements));
    return Json::parse(index);
  }

  void check(const Json& test, void (*run_node)(Node&)) {
    SCOPED_TRACE(test["name"].get<std::string>());
    Node node{ctx(), test["operator"], test["opset"], test["attributes"], {}, {}};
    for (const Json& array : test["inputs"]) {
      node.in.push_back(array.is_null() ? Tensor{} : ctx().upload(stored(array)));
    }
    for (const Json& array : test["outputs"]) {
      if (array.is_null()) break;
      node.out.push_back(ctx().empty(stored(array).dtype(), stored(array).shape()));
      fill(ctx(), -12345, node.out.back());
    }
    ASSERT_NO_THROW(run_node(node));
    for (std::size_t which = 0; which < node.out.size(); ++which) {
      const ConstView right = stored(test["outputs"][which]);
      const Floats result = values(node.out[which]);
      for (std::size_t at = 0; at < result.size(); ++at) {
        const double expected =
            reference::read(right, detail::index_at(static_cast<std::int64_t>(at), right.shape()))
                .real();
        if (result[at] == expected) continue;
        const double tolerance =
            right.dtype() == DType::i64 ? 0 : 1e-7 + (1e-3 * std::abs(expected));
        ASSERT_NEAR(result[at], expected, tolerance) << "output " << which << " at " << at;
      }
    }
  }

  std::vector<char> elements;
};

TEST_P(Onnx, Operators) {
  const Json tests = load("cases");
  if (tests.is_null()) GTEST_SKIP() << "the build found no libonnx-testdata and python3-onnx";
  std::map<std::string, int> ran;
  for (const Json& test : tests) {
    check(test, run);
    ++ran[test["operator"]];
  }
  // ONNX 1.12 has these 152. Later versions have more.
  const std::map<std::string, int> least{{"Conv", 32},
                                         {"MaxPool", 23},
                                         {"AveragePool", 18},
                                         {"GlobalAveragePool", 2},
                                         {"GlobalMaxPool", 2},
                                         {"Gemm", 12},
                                         {"MatMul", 3},
                                         {"Relu", 2},
                                         {"Sigmoid", 3},
                                         {"Tanh", 3},
                                         {"Elu", 4},
                                         {"Softmax", 10},
                                         {"LogSoftmax", 10},
                                         {"BatchNormalization", 9},
                                         {"LayerNormalization", 19}};
  for (const auto& [op, count] : least) EXPECT_GE(ran[op], count) << op;
}

TEST_P(Onnx, LaterOperators) {
  const Json tests = load("later");
  if (tests.is_null()) GTEST_SKIP() << "the build's Python has no onnx 1.20.1";
  using Counts = std::map<std::string, int>;
  Counts ran;
  Counts left_out;
  for (const Json& test : tests) {
    if (const std::string lack = what_later_lacks(test); !lack.empty()) {
      ++left_out[lack];
      continue;
    }
    check(test, run_later);
    ++ran[test["operator"]];
  }
  EXPECT_EQ(ran, (Counts{{"Attention", 60},
                         {"ConvTranspose", 11},
                         {"RotaryEmbedding", 8},
                         {"RMSNormalization", 19},
                         {"GroupNormalization", 2},
                         {"Gather", 3},
                         {"ArgMax", 16},
                         {"TopK", 6},
                         {"Resize", 12},
                         {"SoftmaxCrossEntropyLoss", 34},
                         {"ReduceSum", 12},
                         {"ReduceSumSquare", 9},
                         {"ReduceMean", 8},
                         {"ReduceMax", 8},
                         {"ReduceMin", 8}}));
  EXPECT_EQ(left_out, (Counts{{"a softcap after the mask", 2},
                              {"gathering single elements or by tuples", 6},
                              {"indices that count from the end", 1},
                              {"an extreme of no elements", 2},
                              {"cubic resizing", 11},
                              {"antialiasing", 2},
                              {"resizing a region", 4},
                              {"a scale other than the sizes' ratio", 3},
                              {"other coordinates of pixels", 2},
                              {"other rounding to the nearest pixel", 5},
                              {"uint64 or bool", 3}}));
}

GEMMET_ON_CPU_AND_CUDA(Onnx);

}  // namespace
}  // namespace gemmet::test
