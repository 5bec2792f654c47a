#include "model.hpp"

#include <cmath>

namespace gm = gemmet;

namespace {

std::string layer_name(int layer) { return "layers." + std::to_string(layer) + '.'; }

}  // namespace

std::vector<ParameterShape> Config::parameters() const {
  constexpr float deviation = 0.02F;
  // What is added to the residual stream starts smaller in a deeper model, as in GPT-2.
  const float added = deviation / std::sqrt(2 * static_cast<float>(layers));
  std::vector<ParameterShape> all{{"embedding", {vocabulary, width}, 0, deviation},
                                  {"norm", {width}, 1},
                                  {"head", {width, vocabulary}, 0, deviation}};
  for (int layer = 0; layer < layers; ++layer) {
    const std::string name = layer_name(layer);
    all.insert(all.end(), {{name + "attention_norm", {width}, 1},
                           {name + "qkv", {width, 3 * width}, 0, deviation},
                           {name + "output", {width, width}, 0, added},
                           {name + "mlp_norm", {width}, 1},
                           {name + "up", {width, 4 * width}, 0, deviation},
                           {name + "up_bias", {4 * width}},
                           {name + "down", {4 * width, width}, 0, added}});
  }
  return all;
}

Model::Model(gm::Context& ctx, const Config& config, Parameters& parameters)
    : ctx_(ctx),
      config_(config),
      parameters_(parameters),
      tokens_(array(gm::DType::i32, {config.batch, config.context + 1})),
      loss_(array(gm::DType::f32, {})),
      cos_(angles(std::cos)),
      sin_(angles(std::sin)) {
  Value x = embed();
  for (int layer = 0; layer < config.layers; ++layer) {
    const std::string name = layer_name(layer);
    x = linear(attend(linear(norm(x, name + "attention_norm"), name + "qkv")), name + "output", &x);
    x = linear(expand(norm(x, name + "mlp_norm"), name + "up"), name + "down", &x);
  }
  predict(linear(norm(x, "norm", false), "head"));
}

void Model::differentiate() const {
  parameters_.round();
  for (const auto& step : forward_) step();
  std::for_each(backward_.rbegin(), backward_.rend(), [](const auto& step) { step(); });
}

gm::View Model::array(gm::DType dtype, const gm::Dims& shape) {
  return arrays_.emplace_back(ctx_.empty(dtype, shape));
}

gm::View Model::rows(std::int64_t columns) {
  return array(config_.dtype, {std::int64_t{config_.batch} * config_.context, columns});
}

gm::View Model::angles(double (*function)(double)) {
  const int pairs = config_.width / config_.heads / 2;
  std::vector<float> table;
  for (int position = 0; position < config_.context; ++position) {
    for (int pair = 0; pair < pairs; ++pair) {
      table.push_back(
          static_cast<float>(function(position * std::pow(10000, -1.0 * pair / pairs))));
    }
  }
  return arrays_.emplace_back(ctx_.upload(gm::ConstView{table, {config_.context, pairs}}));
}

Model::Value Model::embed() {
  const Value x{rows(config_.width), rows(config_.width)};
  const gm::View inputs = tokens_.slice(1, 0, config_.context);
  const gm::Dims shape{config_.batch, config_.context, config_.width};
  forward_.emplace_back(
      [=, this] { gm::gather(ctx_, parameters_["embedding"], inputs, x.data.reshape(shape)); });
  backward_.emplace_back([=, this] {
    gm::gather_backward(ctx_, inputs, x.gradient.reshape(shape),
                        {parameters_.gradient("embedding")});
  });
  return x;
}

// The whole residual stream shares one gradient, to which the norm of each branch adds its own.
Model::Value Model::norm(const Value& x, const std::string& name, bool is_bypassed) {
  const Value out{rows(config_.width), rows(config_.width)};
  const gm::RmsNormOptions options{.scale = parameters_[name]};
  gm::RowNormGradients gradients{.dx = x.gradient, .dscale = parameters_.gradient(name)};
  if (is_bypassed) gradients.dsum = x.gradient;
  forward_.emplace_back([=, this] { gm::rms_norm(ctx_, x.data, out.data, options); });
  backward_.emplace_back(
      [=, this] { gm::rms_norm_backward(ctx_, x.data, out.gradient, gradients, options); });
  return out;
}

Model::Value Model::linear(const Value& x, const std::string& name, const Value* residual) {
  const gm::View w = parameters_[name];
  const Value out{rows(w.shape()[1]),
                  residual != nullptr ? residual->gradient : rows(w.shape()[1])};
  gm::MatmulOptions options;
  if (residual != nullptr) options.residual = residual->data;
  const gm::MatmulGradients gradients{.da = x.gradient, .db = parameters_.gradient(name)};
  forward_.emplace_back([=, this] { gm::matmul(ctx_, x.data, w, out.data, options); });
  backward_.emplace_back(
      [=, this] { gm::matmul_backward(ctx_, x.data, w, out.gradient, gradients, options); });
  return out;
}

Model::Value Model::expand(const Value& x, const std::string& name) {
  const gm::View w = parameters_[name];
  const std::int64_t columns = w.shape()[1];
  const Value out{rows(columns), rows(columns)};
  const gm::MatmulOptions options{.bias = parameters_[name + "_bias"],
                                  .activation = gm::Activation::gelu(),
                                  .preactivation = rows(columns)};
  const gm::MatmulGradients gradients{.da = x.gradient,
                                      .db = parameters_.gradient(name),
                                      .dbias = parameters_.gradient(name + "_bias")};
  forward_.emplace_back([=, this] { gm::matmul(ctx_, x.data, w, out.data, options); });
  backward_.emplace_back(
      [=, this] { gm::matmul_backward(ctx_, x.data, w, out.gradient, gradients, options); });
  return out;
}

Model::Value Model::attend(const Value& qkv) {
  const Value out{rows(config_.width), rows(config_.width)};
  // Parts `first` up to `end` of q, k and v, as [batch, heads, tokens, head size].
  const auto heads = [c = config_](const gm::View& all, int first = 0, int end = 1) {
    const gm::View split = all.reshape({c.batch, c.context, -1, c.width / c.heads});
    return split.permute({0, 2, 1, 3})
        .slice(1, std::int64_t{first} * c.heads, std::int64_t{end} * c.heads);
  };
  const gm::View q = heads(qkv.data);
  const gm::View k = heads(qkv.data, 1, 2);
  const gm::View v = heads(qkv.data, 2, 3);
  const gm::AttentionOptions options{
      .causal = gm::Causal::top_left,
      .logsumexp = array(gm::DType::f32, {config_.batch, config_.heads, config_.context})};
  forward_.emplace_back([=, this, both = heads(qkv.data, 0, 2)] {
    gm::rope(ctx_, both, cos_, sin_, both);
    gm::attention(ctx_, q, k, v, heads(out.data), options);
  });
  backward_.emplace_back([=, this, all = qkv.gradient] {
    gm::attention_backward(ctx_, q, k, v, heads(out.data), heads(out.gradient),
                           {heads(all), heads(all, 1, 2), heads(all, 2, 3)}, options);
    gm::rope_backward(ctx_, cos_, sin_, heads(all, 0, 2), heads(all, 0, 2));
  });
  return out;
}

// The loss writes its own gradient in the same pass.
void Model::predict(const Value& logits) {
  const auto by_class = [&](const gm::View& all) {
    return all.reshape({config_.batch, config_.context, -1}).permute({0, 2, 1});
  };
  forward_.emplace_back([this, x = by_class(logits.data), dx = by_class(logits.gradient)] {
    gm::cross_entropy(ctx_, x, tokens_.slice(1, 1, config_.context + 1), loss_, {.dlogits = dx});
  });
}
