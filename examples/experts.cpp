// A mixture-of-experts layer with SwiGLU, as one graph that replays for new tokens. It is checked
// against a plain loop.

#include <algorithm>
#include <cmath>
#include <gemmet/gemmet.hpp>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

namespace gm = gemmet;

namespace {

using Floats = std::vector<float>;

constexpr std::int64_t tokens = 20;
constexpr std::int64_t width = 64;
constexpr std::int64_t inner = 48;
constexpr std::int64_t experts = 8;
constexpr std::int64_t top = 2;

/// As in a checkpoint, each matrix is `[outputs, inputs]`.
struct Weights {
  Floats router;
  Floats gate;
  Floats up;
  Floats down;
};

double dot(const float* left, const float* right, std::int64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

/// Adds the layer's result to one token.
void plain_layer(const Weights& weights, float* token) {
  const Floats x(token, token + width);
  std::vector<std::pair<double, std::int64_t>> ranked;
  ranked.reserve(experts);
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    ranked.emplace_back(std::exp(dot(x.data(), &weights.router[expert * width], width)), expert);
  }
  std::ranges::sort(ranked, std::greater{});
  ranked.resize(top);
  double total = 0;
  for (const auto& [score, expert] : ranked) total += score;
  for (const auto& [score, expert] : ranked) {
    Floats hidden(inner);
    for (std::int64_t i = 0; i < inner; ++i) {
      const std::int64_t row = ((expert * inner) + i) * width;
      const double gate = dot(x.data(), &weights.gate[row], width);
      hidden[i] =
          static_cast<float>(gate / (1 + std::exp(-gate)) * dot(x.data(), &weights.up[row], width));
    }
    for (std::int64_t i = 0; i < width; ++i) {
      const float* const row = &weights.down[((expert * width) + i) * inner];
      token[i] += static_cast<float>(score / total * dot(hidden.data(), row, inner));
    }
  }
}

}  // namespace

int main() try {
  std::mt19937 generator{1};
  const auto random = [&](std::int64_t count, float deviation) {
    Floats values(count);
    std::normal_distribution<float> normal{0, deviation};
    std::ranges::generate(values, [&] { return normal(generator); });
    return values;
  };
  const std::int64_t stack = experts * inner * width;
  const Weights weights{random(experts * width, 0.125F), random(stack, 0.125F),
                        random(stack, 0.125F), random(stack, 0.125F)};

  gm::Context ctx;
  if (ctx.device().kind() == gm::DeviceKind::rocm) ctx = gm::Context{gm::Device::cpu()};
  const gm::Tensor router = ctx.upload(gm::ConstView{weights.router, {experts, width}});
  const gm::Tensor gate = ctx.upload(gm::ConstView{weights.gate, {experts, inner, width}});
  const gm::Tensor up = ctx.upload(gm::ConstView{weights.up, {experts, inner, width}});
  const gm::Tensor down = ctx.upload(gm::ConstView{weights.down, {experts, width, inner}});
  gm::Tensor x = ctx.empty(gm::DType::f32, {tokens, width});
  gm::Tensor logits = ctx.empty(gm::DType::f32, {tokens, experts});
  gm::Tensor shares = ctx.empty(gm::DType::f32, {tokens, top});
  gm::Tensor choices = ctx.empty(gm::DType::i32, {tokens, top});
  gm::Tensor ends = ctx.empty(gm::DType::i32, {experts});
  gm::Tensor order = ctx.empty(gm::DType::i32, {tokens * top});
  gm::Tensor row_weights = ctx.empty(gm::DType::f32, {tokens * top});
  gm::Tensor hidden = ctx.empty(gm::DType::f32, {tokens * top, inner});
  gm::fill(ctx, 0, x);

  const auto layer = [&] {
    gm::matmul(ctx, x, router.t(), logits);
    gm::top_k(ctx, logits, shares, choices);
    gm::softmax(ctx, shares, shares);
    gm::route(ctx, choices, ends, order, {.weights = shares, .row_weights = row_weights});
    gm::grouped_matmul(ctx, x, up.t(), ends, hidden,
                       {.activation = gm::Activation::silu(), .gate = gate.t(), .take = order});
    gm::grouped_matmul(ctx, hidden, down.t(), ends, x,
                       {.put = order, .row_weights = row_weights, .residual = x});
  };
  const gm::Graph graph{ctx, layer};

  int wrong = 0;
  for (int batch = 0; batch < 3; ++batch) {
    Floats expected = random(tokens * width, 1);
    ctx.copy(gm::ConstView{expected, {tokens, width}}, x);
    graph.launch(ctx);
    Floats result(expected.size());
    ctx.download(x, gm::View{result, {tokens, width}});
    for (std::int64_t token = 0; token < tokens; ++token) {
      plain_layer(weights, &expected[token * width]);
    }
    for (std::size_t i = 0; i < result.size(); ++i) {
      wrong += std::abs(result[i] - expected[i]) < 1e-4F ? 0 : 1;
    }
  }
  std::cout << "on " << to_string(ctx.device()) << ", " << wrong << " results are wrong\n";
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
