#include "network.hpp"

#include <array>

namespace gm = gemmet;

namespace {

struct Folded {
  gm::Tensor filter;
  gm::Tensor bias;
};

/// A convolution's weights with the batch norm that follows it folded in, in f32 on the host.
Folded fold(const Safetensors& weights, const std::string& conv, const std::string& norm) {
  gm::Context& host = gm::default_context(gm::Device::cpu());
  const auto load = [&](const std::string& name) {
    const gm::Tensor stored = weights.read(name);
    return host.upload(stored, gm::Layout{gm::DType::f32, stored.shape()});
  };
  const gm::Tensor mean = load(norm + ".running_mean");
  const gm::Tensor variance = load(norm + ".running_var");
  const gm::Tensor scale = load(norm + ".weight");
  const gm::Tensor shift = load(norm + ".bias");
  Folded folded{load(conv + ".weight"), host.empty(mean.layout())};

  // Each filter is scaled by scale / sqrt(variance + epsilon). The bias is the batch norm of 0.
  const gm::View filters = folded.filter.reshape({1, mean.shape()[0], -1});
  const gm::View bias = folded.bias.reshape({1, -1});
  gm::fill(host, 0, bias);
  gm::batch_norm(host, filters, folded.bias, variance, filters, {.scale = scale});
  gm::batch_norm(host, bias, mean, variance, bias, {.scale = scale, .bias = shift});
  return folded;
}

}  // namespace

Network::Network(gm::Context& ctx, const Safetensors& weights, const gm::ConstView& input)
    : ctx_(ctx) {
  gm::View x = add_pool(add_conv(weights, input, {"conv1", "bn1", 2}));
  constexpr std::array blocks{3, 4, 6, 3};
  for (int stage = 0; stage < std::ssize(blocks); ++stage) {
    for (int block = 0; block < blocks[stage]; ++block) {
      const std::string at =
          "layer" + std::to_string(stage + 1) + '.' + std::to_string(block) + '.';
      const int stride = stage > 0 && block == 0 ? 2 : 1;
      gm::View y = add_conv(weights, x, {at + "conv1", at + "bn1"});
      y = add_conv(weights, y, {at + "conv2", at + "bn2", stride});
      if (block == 0) {
        x = add_conv(
            weights, x,
            {at + "downsample.0", at + "downsample.1", stride, gm::Activation::identity()});
      }
      add_conv(weights, y, {.conv = at + "conv3", .norm = at + "bn3", .residual = x});
    }
  }
  add_classifier(weights, x);
}

void Network::run() const {
  for (const auto& step : steps_) step();
}

gm::View Network::add_conv(const Safetensors& weights, const gm::ConstView& x, const Layer& layer) {
  const Folded folded = fold(weights, layer.conv, layer.norm);
  const auto images = [&](const gm::Dims& shape) {
    return gm::Layout::channels_last(x.dtype(), shape);
  };
  const gm::Tensor w = ctx_.upload(folded.filter, images(folded.filter.shape()));
  const gm::View bias = keep(ctx_.upload(folded.bias, {x.dtype(), folded.bias.shape()}));

  gm::ConvPlanOptions options{.bias = bias.layout(),
                              .activation = layer.activation,
                              .stride = layer.stride,
                              .padding = w.shape()[2] / 2};
  if (layer.residual) options.residual = layer.residual->layout();
  const gm::Dims shape = gm::conv_shape(x.shape(), w.shape(), options);
  const gm::View out = layer.residual ? *layer.residual : keep(ctx_.empty(images(shape)));
  const gm::ConvPlan plan{ctx_, x.layout(), w.layout(), out.layout(), options};
  const gm::Prepared& filter = filters_.emplace_back(plan.prepare(ctx_, w));
  const gm::RunOptions terms{.bias = bias, .residual = layer.residual};
  steps_.emplace_back([=, &ctx = ctx_, &filter] { plan.run(ctx, x, filter, out, terms); });
  return out;
}

gm::View Network::add_pool(const gm::ConstView& x) {
  const gm::MaxPoolOptions options{.stride = 2, .padding = 1};
  const gm::Dims shape = gm::max_pool_shape(x.shape(), 3, options);
  const gm::View out = keep(ctx_.empty(gm::Layout::channels_last(x.dtype(), shape)));
  steps_.emplace_back([=, &ctx = ctx_] { gm::max_pool(ctx, x, 3, out, options); });
  return out;
}

void Network::add_classifier(const Safetensors& weights, const gm::ConstView& x) {
  const auto load = [&](const std::string& name, gm::DType dtype) {
    const gm::Tensor stored = weights.read(name);
    return keep(ctx_.upload(stored, {dtype, stored.shape()}));
  };
  const gm::View w = load("fc.weight", x.dtype());
  const gm::View bias = load("fc.bias", gm::DType::f32);
  const gm::View features = keep(ctx_.empty(x.dtype(), {x.shape()[0], x.shape()[1]}));
  const gm::View out = keep(ctx_.empty(gm::DType::f32, {x.shape()[0], w.shape()[0]}));
  steps_.emplace_back([=, &ctx = ctx_] {
    gm::global_avg_pool(ctx, x, features);
    gm::matmul(ctx, features, w.t(), out, {.bias = bias});
  });
}
